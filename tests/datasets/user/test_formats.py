"""One sample, saved in every format and in every way, gives the same examples."""

import bz2
import gzip
import json
import lzma
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from tests.support.user_data import content, load, reviews, treebank

ROWS = [(text, label) for text, label, _ in reviews(60)]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
RECORDS = FRAME.to_dict("records")
SPLITS = {"train": FRAME[:36], "validation": FRAME[36:48], "test": FRAME[48:]}
TEXT_FORMATS = {
    "t.csv": FRAME.to_csv(index=False),
    "t.tsv": FRAME.to_csv(index=False, sep="\t"),
    "t.jsonl": FRAME.to_json(orient="records", lines=True, force_ascii=False),
    "array.json": json.dumps(RECORDS),
    "indented.json": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "array.txt": "\n " + json.dumps(RECORDS),
    "pandas.json": FRAME.to_json(),
    "columns.json": json.dumps(FRAME.to_dict("list")),
    "fasttext.train": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "fasttext.txt": "\n" + "".join(f"__label__{label} , {text}\n\n" for text, label in ROWS),
}


def packed(name, suffix):
    """Compress a file in place, and return its new name."""
    if not suffix:
        return name
    data = Path(name).read_bytes()
    Path(name).unlink()
    if suffix == ".zip":
        with zipfile.ZipFile(name + suffix, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"folder/{Path(name).name}", data)
            archive.writestr(f"__MACOSX/._{Path(name).name}", "as macOS adds it")
    else:
        Path(name + suffix).write_bytes(
            {".gz": gzip, ".bz2": bz2, ".xz": lzma}[suffix].compress(data)
        )
    return name + suffix


@pytest.mark.parametrize("name", TEXT_FORMATS)
@pytest.mark.parametrize("suffix", ["", ".gz", ".zip"])
def test_every_saved_variant_of_a_text_format(name, suffix):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"):
        for end in ("\n", "\r\n", "\r"):
            Path(name).write_text(TEXT_FORMATS[name], encoding, newline=end)
            assert content(load(packed(name, suffix))) == ROWS, (encoding, end)


@pytest.mark.parametrize("suffix", [".gz", ".zip", ".bz2", ".xz"])
def test_compressed_parquet_workbooks_and_treebanks(suffix):
    FRAME.to_parquet("t.parquet")
    FRAME.to_excel("t.xlsx", index=False)
    for name in ("t.parquet", "t.xlsx"):
        assert content(load(packed(name, suffix))) == ROWS
    Path("t.conllu").write_text(treebank(30))
    assert load("t.conllu").key == load(packed("t.conllu", suffix)).key


def test_an_array_on_one_line_may_be_longer_than_a_line_may():
    records = [{"text": f"{i} " + "x" * 20_000, "label": i % 2} for i in range(60)]
    Path("t.json").write_text(json.dumps(records))
    assert load("t.json").sentences == [record["text"] for record in records]


def save(frame, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".parquet"):
        frame.to_parquet(path)
    elif ".json" in path:
        frame.to_json(path, orient="records", lines=".jsonl" in path)
    else:
        frame.to_csv(path, index=False)


def assert_has_the_splits(examples):
    assert content(examples) == ROWS
    assert examples.splits.tolist() == ["train"] * 36 + ["dev"] * 12 + ["test"] * 12


@pytest.mark.parametrize("name", ["{}.json", "{}.jsonl.gz", "{}.csv.zip", "my_{}.tsv.gz"])
def test_a_folder_with_a_file_for_each_split(name):
    for split, frame in SPLITS.items():
        save(frame, f"d/{name.format(split)}")
    Path("d/dataset_info.json").write_text("{}")
    Path("d/README.md").write_text("Read me")
    assert_has_the_splits(load("d"))


@pytest.mark.parametrize(
    "name", ["{}-0000{}-of-00002.parquet", "data/{}-0000{}-of-00002.parquet", "{}/000{}.parquet"]
)
def test_sharded_parquet(name):
    for split, frame in SPLITS.items():
        save(frame[:6], f"d/{name.format(split, 0)}")
        save(frame[6:], f"d/{name.format(split, 1)}")
    assert_has_the_splits(load("d"))
    if "-of-" in name:
        Path("d", name.format("train", 1)).unlink()
        with pytest.raises(LayerprobeError, match="1 of the 2 shards of train"):
            load("d")


def test_shards_without_splits_are_one_table():
    save(FRAME[:25], "d/part-00000-a1.snappy.parquet")
    save(FRAME[25:], "d/part-00001-a1.snappy.parquet")
    Path("d/_SUCCESS").touch()
    assert content(load("d")) == ROWS


def test_other_copies_and_notes_in_a_folder_change_nothing():
    for split, frame in SPLITS.items():
        save(frame, f"d/{split}.csv")
    save(FRAME, "d/train.csv.gz")
    Path("d/test_results.json").write_text('{"accuracy": 1}')
    assert_has_the_splits(load("d"))
    save(FRAME, "d/train_more.csv")
    with pytest.raises(LayerprobeError, match="several tables for train"):
        load("d")


def test_a_dataset_dict_and_its_relatives():
    import datasets
    import pyarrow

    real = datasets.DatasetDict(
        {
            split: datasets.Dataset.from_dict(frame.to_dict("list"))
            for split, frame in SPLITS.items()
        }
    )
    arrow = {split: pyarrow.table(frame.to_dict("list")) for split, frame in SPLITS.items()}
    for splits in (real, [real], arrow, SPLITS, {**SPLITS, "unsupervised": FRAME}):
        assert_has_the_splits(load(splits))
    assert content(load(real["train"])) == ROWS[:36]


@pytest.mark.parametrize(
    "hide", [lambda f: f[["text"]], lambda f: f.assign(label=-1), lambda f: f.assign(label="")]
)
def test_an_unlabelled_test_split_is_set_aside_and_dev_is_tested(hide):
    splits = {**SPLITS, "test": hide(SPLITS["test"])}
    for split, frame in splits.items():
        save(frame, f"d/{split}.csv")
    for examples in (load("d"), load(splits)):
        assert content(examples) == ROWS[:48] and set(examples.splits[36:]) == {"test"}
        assert "set aside" in examples.warnings[0]


@pytest.mark.parametrize("header", ["text\tsentiment", "words\tverdict", "sentence\tmood"])
def test_a_folder_of_tables_with_unusual_names_is_never_read_as_tagged_words(header):
    Path("d").mkdir()
    for split, frame in SPLITS.items():
        lines = [header, *map("\t".join, frame.to_numpy())]
        Path(f"d/{split}.tsv").write_text("\n".join(lines))
    if "sentiment" in header:
        assert_has_the_splits(load("d"))
    else:
        with pytest.raises(LayerprobeError, match="no column that is named like a label"):
            load("d")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv.gz", gzip.compress(TEXT_FORMATS["t.csv"].encode())[:-20], "truncated or damaged"),
        ("t.json", b'[{"text": "a", "label": 1},\n{"te', "not a whole JSON array.*line 2"),
        ("t.json", b'[{"text": "a", "label": 1}, 3]', "record 2 is 3"),
        ("t.train", b"__label__a x\n__label__a __label__b y\n", "line 2 has several labels"),
        ("t.train", b"__label__a x\ny\n", "line 2 has no label"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_explained(name, data, message):
    Path(name).write_bytes(data)
    with pytest.raises(LayerprobeError, match=message):
        load(name)


def test_a_zip_of_several_files_is_explained():
    with zipfile.ZipFile("t.zip", "w") as archive:
        for split, frame in SPLITS.items():
            archive.writestr(f"{split}.csv", frame.to_csv())
    with pytest.raises(LayerprobeError, match=r"found train.csv, .*Unzip it"):
        load("t.zip")


edged = st.text(' \ta,"', max_size=3)


@given(st.lists(st.tuples(edged, edged), min_size=6, max_size=6), st.sampled_from(",;"))
def test_whitespace_is_kept_or_else_counted(tmp_path_factory, edges, delimiter):
    texts = [f"{before}{i}{after}" for i, (before, after) in enumerate(edges)]
    frame = pd.DataFrame({"label": [0, 1] * 3, "text": texts})
    csv, parquet, lines = (
        str(tmp_path_factory.getbasetemp() / f"edges.{end}") for end in ("csv", "parquet", "jsonl")
    )
    frame.to_csv(csv, index=False, sep=delimiter)
    save(frame, parquet), save(frame, lines)
    for source in (frame, parquet, lines, f"{csv}@whitespace=keep"):
        assert load(source).sentences == texts
    stripped = [text.strip() for text in texts]
    assert load(csv).sentences == load(f"{lines}@whitespace=trim").sentences == stripped
    count = sum(a != b for a, b in zip(texts, stripped, strict=True))
    said = [each.split()[0] for each in load(csv).warnings if "@whitespace=keep" in each]
    assert said == ([str(count)] if count else [])
