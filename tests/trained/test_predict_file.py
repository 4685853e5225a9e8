"""The `predict` command, and the reader of its files."""

import csv
import gzip
import io
import json
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.datasets.user.text_table import TaskColumns, TextTable
from layerprobe.results.csvfile import read_csv

FRAME = pd.DataFrame(
    {
        "id": ["007", "1.10", "NA", ""],
        "body": ['the café, "so" good', "", "two\nlines; here", "=1+1"],
        "title": ["a title of words"] * 4,
    }
)
WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False, lineterminator="\r\n"),
    "b.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", encoding="cp1252"),
    "c.csv": lambda path: path.write_text("My export\n\n" + FRAME.to_csv(index=False), "utf-8-sig"),
    "a.txt": lambda path: FRAME.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "a.tsv.gz": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.json": lambda path: FRAME.to_json(path, orient="records"),
    "b.json": FRAME.to_json,
    "a.parquet": FRAME.to_parquet,
    "a.xlsx": lambda path: FRAME.replace("=1+1", "1+1").to_excel(path, index=False),
}


def read(name, sides=1, **options):
    table = TextTable(Path(name), options, TaskColumns(sides, ["body"]))
    return table.header, [SimpleNamespace(cells=c, texts=row.texts) for c, row in table.rows()]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_keeps_its_rows_and_cells(name):
    WRITERS[name](Path(name))
    expected = FRAME.replace("=1+1", "1+1") if "xlsx" in name else FRAME
    header, rows = read(name)
    assert header == list(FRAME) and [row.cells for row in rows] == expected.to_numpy().tolist()
    assert [row.texts[0] for row in rows] == expected["body"].tolist()


@pytest.mark.parametrize(
    ("name", "content", "options", "texts"),
    [
        ("a.txt", 'Hi, message, me\n\n"so" it\n', {}, ["Hi, message, me", "", '"so" it']),
        ("a.csv", 'text\n"a, b"\n\n c \n', {}, ["a, b", "", "c"]),
        ("a.csv", "text\n c \n", {"whitespace": "keep"}, [" c "]),
        ("a.csv", "id,text\n1,a\n\n,\n2\n", {}, ["a", "", ""]),
        ("a.csv", 'id, text\n1, "a, b"\n', {}, ["a, b"]),
        ("a.csv", "id,words\r1,one two three\r", {}, ["one two three"]),
        ("a.csv", "words,kind\na b c,review\nd e f,x\n", {}, ["a b c", "d e f"]),
        ("a.csv", "1;a\n2;b\n", {"header": "none", "text": "2"}, ["a", "b"]),
        ("a.csv", "a, b\n", {"format": "lines"}, ["a, b"]),
        ("a.tsv", 'text\tid\n"so" it\t1\n"a\t2\n', {}, ['"so" it', '"a']),
        ("a.jsonl", '{"text": "a"}\n{"tags": [1]}\n', {}, ["a", ""]),
        ("a.csv", "text,id\n", {}, []),
    ],
)
def test_layouts(name, content, options, texts):
    Path(name).write_bytes(content.encode())
    assert [row.texts[0] for row in read(name, **options)[1]] == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,n\n1,2\n", "no column that is like a text"),
        ("I loved this film\nIt was too long\n", "header=none"),
        ("text,sentence\na,b\n", "could each be"),
        ("text\na\nb, c\n", "line 3: found 2 cells"),
        ('text,id\na,1\n"b,2\n', "line 3: a quoted cell"),
    ],
)
def test_bad_files(content, message):
    Path("a.csv").write_text(content)
    with pytest.raises(LayerprobeError, match=message):
        read("a.csv")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.lists(st.text('a0 ,;\t"\né\u2028', max_size=6), min_size=2, max_size=2), max_size=5
    ),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(rows, delimiter):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    writer.writerows([["text", "text2"], *rows])
    Path("a.csv").write_bytes(text.getvalue().encode())
    assert [row.cells for row in read("a.csv", 2, quotes="yes")[1]] == rows


def test_a_large_file_is_streamed(monkeypatch):
    monkeypatch.setattr("layerprobe.datasets.user.row_streams._HEAD_BYTES", 1001)
    monkeypatch.setattr("layerprobe.datasets.user.row_streams._SAMPLE_LINES", 20)
    content = ("id,text\n" + f'1,"{"é" * 2000}\nb"\n' * 2000).encode()
    Path("a.csv.gz").write_bytes(gzip.compress(content, 1))
    table = TextTable(Path("a.csv.gz"), {}, TaskColumns(1, []))
    tracemalloc.start()
    count, (_, peak) = table.check(), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 2000 and peak < len(content) / 8
    Path("a.csv").write_bytes(content + b"2,\xe9\n")
    with pytest.raises(LayerprobeError, match="line 4002 is not in the encoding"):
        read("a.csv")


def test_the_command_adds_two_columns_and_keeps_the_rest(saved, cli, monkeypatch):
    monkeypatch.setattr("layerprobe.trained.inputs._MOST_ROWS", 3)
    FRAME.assign(prediction="old").to_csv("new.csv", index=False)
    status, _, errors = cli("predict", saved[1], "new.csv", "--out", "out.csv")
    assert status == 0 and "input_prediction" in errors and "1 row(s) of new.csv" in errors
    found, probe = pd.DataFrame(read_csv(Path("out.csv"))), layerprobe.load_probe(saved[1])
    assert list(found) == [*FRAME, "input_prediction", "prediction", "probability"]
    assert found[list(FRAME)].equals(FRAME) and "'=1+1" in Path("out.csv").read_text()
    assert found["prediction"].tolist() == probe.predict(FRAME["body"]).tolist()
    expected = probe.predict_proba(FRAME["body"]).max(1)
    np.testing.assert_allclose(found["probability"].astype(float), expected, atol=1e-3)
    assert {path.name for path in Path().iterdir()} == {"new.csv", "out.csv"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bad.jsonl --out out.csv", "line 2: a cell holds several values"),
        ("out.csv --out out.csv", "is the input too"),
        ("out.csv --out a.parquet", "ending in .csv"),
        ("out.csv@text=bdy", "no column 'bdy'"),
        ("out.csv@label=x", "Unknown table option"),
        ("absent.csv --out out.csv", "Cannot read"),
    ],
)
def test_a_mistake_costs_no_work_and_no_file(arguments, message, saved, cli, computed):
    Path("bad.jsonl").write_text("\n".join(json.dumps({"body": cell}) for cell in ("a", ["b"])))
    Path("out.csv").write_text("body\nkept\n")
    status, _, errors = cli("predict", saved[1], *arguments.split())
    assert status == 2 and message in errors and not computed
    assert Path("out.csv").read_text() == "body\nkept\n"
