import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.datasets.user.delimited import read_delimited
from layerprobe.datasets.user.selection import resolve_tasks
from layerprobe.datasets.user.values import read_scores
from tests.support.user_data import content, load, reviews

ROWS = [(text, label) for text, label, _ in reviews(30)]
ROWS[4] = ("two\nlines", ROWS[4][1])
HEADER = ["text", "label"]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("messy", [False, True])
def test_saved_variants_give_the_clean_table(delimiter, encoding, messy, tmp_path):
    rows = [HEADER, *ROWS]
    if messy:
        title = [["Reviews, 2024; text and label"], []]
        rows = [*title, ["", " Text ", "LABEL", ""], *(["", *row, ""] for row in ROWS), [""] * 4]
        rows.insert(9, [])
    path, text = tmp_path / "t.csv", as_csv(rows, delimiter=delimiter)
    path.write_text(text, encoding, newline="\r\n" if messy else "\n")
    assert content(load(path)) == ROWS
    assert load(path).key == load([*ROWS]).key


def test_every_format_gives_the_same_examples(tmp_path):
    import openpyxl  # here, so that the CUDA tests can be collected without it

    frame, book = pd.DataFrame(ROWS, columns=HEADER), openpyxl.Workbook()
    frame.assign(image=[[1]] * 30).to_parquet("t.parquet")
    records = frame.to_dict("records")
    (tmp_path / "t.jsonl").write_text("\n\n".join(map(json.dumps, records)), "utf-16")
    book.active.append(["Read me"])
    sheet = book.create_sheet("data")
    for row in [["A title"], [], HEADER, *ROWS]:
        sheet.append(row)
    book.save("t.xlsx")
    for source in ("t.parquet", "t.jsonl", "t.xlsx", frame, frame.to_dict("list"), records, ROWS):
        assert content(load(source)) == ROWS
    book.copy_worksheet(sheet)
    book.save("t.xlsx")
    with pytest.raises(LayerprobeError, match="@sheet=NAME"):
        load("t.xlsx")
    assert content(load("t.xlsx@sheet=data")) == ROWS


def test_tabs_without_quoting_keep_their_quotes(tmp_path):
    rows = [(f'"Yes," she said {i}', "ab"[i % 2]) for i in range(8)] + [('" open', "a")]
    (tmp_path / "t.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in [HEADER, *rows]))
    assert content(load("t.tsv")) == rows


cells = st.text('ab ",;\t\n', min_size=1, max_size=6).filter(lambda cell: cell == cell.strip())


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_is_read_back_or_called_ambiguous(rows, delimiter):
    lines = as_csv([HEADER, *rows], delimiter=delimiter).split("\n")
    try:
        assert [tuple(row) for _, row in read_delimited(lines, {}, "t")[0][1:]] == rows
    except LayerprobeError as error:
        assert delimiter == "\t" and "@quotes=yes" in str(error)


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        ("3,5|1,250|4", "auto", [3.5, 1.25, 4]),
        ("3.5|1,250|-1e2", "auto", [3.5, 1250, -100]),
        ("1.234,5|2.000|1 000", "auto", [1234.5, 2000, 1000]),
        ("1.250|2", "auto", [1.25, 2]),
        ("1,250|2", "comma", [1.25, 2]),
    ],
)
def test_decimal_marks(cells, decimal, expected):
    assert read_scores(cells.split("|"), decimal, str) == expected


def test_numbers_are_classes_if_whole_and_else_scores():
    texts = [f"t{i}" for i in range(6)]
    assert load({"text": texts, "label": [1, 1.0, "1", 2, "2E+00", "2,0"]}).classes == ["1", "2"]
    assert load({"text": texts, "label": [1, 1.5, 1, 2, 2, 2]}).task.metric == "pearson"
    assert (
        load({"sentence1": texts, "sentence2": texts, "score": range(6)}).task.pairs == "symmetric"
    )


def test_options_name_the_columns(tmp_path, capsys):
    (tmp_path / "t.csv").write_text(
        as_csv([["Review Body", "stars", "label"], *([*r, "x"] for r in ROWS)])
    )
    assert content(load("t.csv@text=review body@label=stars")) == ROWS
    assert (
        "30 texts, 3 classes; text from 'Review Body', label from 'stars'"
        in capsys.readouterr().err
    )
    (tmp_path / "t.csv").write_text(as_csv(ROWS[5:], delimiter="\t"))
    assert content(load("t.csv@header=none@text=1@label=2")) == ROWS[5:]


GOOD = "text,label\n" + "".join(f"t{i},{'ab'[i % 2]}\n" for i in range(8))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (GOOD + "u,\n", "", r"line 10 has no label.*@unlabelled=skip"),
        (GOOD + ",a\n", "", "line 10 has no text"),
        ("text,label\na,1\nb,1.5\nc,2\nd,NA\n", "", "line 5: the label 'NA' is no number"),
        (GOOD + "u,c\n", "", r"line 10: class 'c' has 1 distinct text"),
        (GOOD + "one, two,a\n", "", r"line 10: found 3 cells.*holds a comma"),
        (GOOD + '"open,a\nv,b\n', "", r"line 10: a quoted cell is not closed.*@quotes=no"),
        (GOOD + "x" * 1_000_001 + ",a\n", "", "line 10 is longer than the limit"),
        (GOOD, "@text=txet", "no column 'txet'. Did you mean 'text'"),
        (GOOD, "@lable=x", "Did you mean 'label'"),
        (GOOD, "@kind=scores", "line 2: the score 'a' is not a number"),
        ("body;stars\na;1\n", "", "columns are 'body', 'stars'.*@text=COLUMN"),
        ("text,sentence,label\na,b,c\n", "", "could each be the text"),
        ("text,label,score\na,b,1\n", "", "both a label and a score"),
        ('text,score\na,"1,250"\nb,2\n', "", "line 2: the comma.*@decimal=comma"),
        ("text,label,split\na,x,train\nb,y,trian\n", "", "line 3: the split is 'trian'"),
        ('text\tlabel\n"a\tx\nb"\ty\n', "", "line 3: this is either a row.*@quotes=no"),
        ("text,label\n" + "".join(f"t,{i}\n" for i in range(10_001)), "", "from 2 to 10,000"),
        ("text,label\n", "", "no labelled row"),
        ("", "", "is empty"),
        ('{"text": "a", "label": 1}\n{"text": ', "", "line 2 is not a JSON record"),
        ('{"text": ["a"], "label": 1}', "", "line 1: a cell holds several values"),
        ("PAR1 and no more", "", "truncated or not Parquet"),
        ("PK\x03\x04 and no more", "", "truncated or damaged"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_or_ambiguous_files_are_explained(text, options, message, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(LayerprobeError, match=message):
        load(f"t.csv{options}")


def test_skipped_rows_are_reported_and_keep_their_numbers(tmp_path, capsys):
    (tmp_path / "t.csv").write_text(GOOD.replace("t0,a", "t0,"))
    assert load("t.csv@unlabelled=skip").source_rows.tolist() == list(range(1, 8))
    assert "line 2 has no label" in capsys.readouterr().err


def test_a_folder_of_tables_is_not_taken_for_tagged_words(tmp_path):
    (tmp_path / "glue").mkdir()
    for name in ("training", "dev", "test"):
        (tmp_path / f"glue/{name}.tsv").write_text(
            GOOD.replace(",", "\t").replace("\nt", f"\n{name}")
        )
    examples = load("glue")
    assert examples.words is None
    assert examples.splits.tolist() == ["train"] * 8 + ["dev"] * 8 + ["test"] * 8


def test_an_accent_is_one_class_and_one_text_however_it_is_encoded():
    rows = [(f"{e}{i}", e if i % 2 else "x") for i in range(6) for e in ("\u00e9", "e\u0301")]
    examples = load(rows)
    assert examples.classes == ["x", "\u00e9"] and len(set(examples.groups)) == 6


def test_two_files_of_one_name_are_not_merged(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "t.csv").write_text(GOOD)
    with pytest.raises(LayerprobeError, match="FILE@name=NAME"):
        resolve_tasks("a/t.csv,b/t.csv")
    names = [task.name for task in resolve_tasks("a/t.csv,b/t.csv@name=other,MR")]
    assert names == ["t.csv", "other", "MR"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('fromat = "probing"', "Did you mean 'format'"),
        ('format = "csv"', "Valid choices: probing"),
        ("name = 3", "name must be of type str"),
        ('scheme = "cosine"\nfiles.all = "a"', "takes scheme from the data"),
        ("", r"needs \[files\]"),
        ('format = "table"\nfiles.train = "a"', "lacks dev, test"),
        ('format = "probing"\nfiles.all = "gone.txt"', "Mend the path"),
    ],
)
def test_a_wrong_task_file_is_explained(text, message, tmp_path):
    (tmp_path / "t.toml").write_text(text)
    with pytest.raises(LayerprobeError, match=message):
        load("t.toml")
