"""Reading BEIR folders, tables of queries and documents, and tables of scored pairs."""

import gzip
import re
from pathlib import Path

import pandas as pd
import pytest

from layerprobe import LayerprobeError
from layerprobe.datasets.loading import load_examples
from layerprobe.datasets.user.selection import resolve_tasks
from tests.support.search import generated_search, save_beir

QUERIES = {"q1": "owls", "q2": "cats", "q3": "dogs"}
DOCUMENTS = {"a": "Owls hunt.", "b": "Cats sleep.", "c": "Dogs bark."}
QRELS = {"train": {"q1": {"a": 1}}, "test": {"q2": {"b": 2, "c": 0}}}
TABLE = "query,document,score\nowls,Owls hunt.,2\nowls,Cats sleep.,0\ncats,Cats sleep.,1\n"


def load(task):
    return load_examples(resolve_tasks(task)[0])


def judged(examples):
    """Each query's split, and the grades of its relevant documents by their texts."""
    texts = dict(zip(examples.documents.ids, examples.documents.texts, strict=True))
    rows = zip(examples.sentences, examples.splits, examples.documents.relevant, strict=True)
    return {
        query: (split, {texts.get(name, name): grade for name, grade in grades.items()})
        for query, split, grades in rows
    }


def folder_with(name="corpus.jsonl", line=""):
    folder = save_beir("data", QUERIES, DOCUMENTS, QRELS)
    with (folder / name).open("a") as file:
        file.write(line + "\n")
    return folder


def test_a_gzipped_folder_with_titles_and_numbers_for_ids():
    folder = folder_with(line='{"_id": 7, "id": "x", "title": " Bats", "text": "They fly. "}')
    (folder / "qrels/dev.tsv").write_text("query-id\tcorpus-id\tscore\r\nq3\t7\t1.0E+00\r\n")
    for path in [*folder.glob("*.jsonl"), *folder.glob("qrels/*")]:
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert judged(load("data")) == {
        "cats": ("test", {"Cats sleep.": 2}),
        "dogs": ("dev", {"Bats They fly.": 1}),
    }


def test_train_chooses_without_dev_and_nothing_does_without_either():
    folder = folder_with("qrels/test.tsv", "q3\tc\t1")
    assert judged(load("data"))["owls"] == ("dev", {"Owls hunt.": 1})
    with pytest.raises(LayerprobeError, match="has dev data of its own"):
        load("data@dev=0.5")
    (folder / "qrels/train.tsv").unlink()
    examples = load("data")
    assert examples.splits.tolist() == ["test", "test"] and "@dev=0.5" in examples.warnings[0]
    assert sorted(load("data@dev=0.5").splits) == ["dev", "test"]


@pytest.mark.parametrize(
    ("name", "line", "warning", "tested"),
    [
        ("qrels/test.tsv", "q2\tz\t1", "name a document that.*line 4", [{"b": 2, "z": 1}]),
        ("qrels/test.tsv", "q9\ta\t1", "name a query that.*line 4", [{"b": 2}]),
        ("qrels/test.tsv", "q2\tb\t2", "repeat an earlier one.*line 4", [{"b": 2}]),
        ("qrels/test.tsv", "q3\tc\t-1", "no relevant document.*line 4", [{"b": 2}, {}]),
        ("qrels/train.tsv", "q2\ta\t1", "test queries too.*train.tsv, line 3", [{"b": 2}]),
        ("corpus.jsonl", '{"_id": "d", "text": null}', "are empty.*jsonl, line 4", [{"b": 2}]),
        ("corpus.jsonl", '{"_id": "q2", "text": "cats"}', "same_id=skip", [{"b": 2}]),
    ],
)
def test_what_trec_eval_accepts_is_counted_with_its_line(name, line, warning, tested):
    folder_with(name, line)
    examples = load("data")
    assert any(re.match(f"1 .*{warning}", text) for text in examples.warnings), examples.warnings
    assert list(examples.documents.relevant) == [{"a": 1}, *tested]


@pytest.mark.parametrize(
    ("name", "line", "error"),
    [
        ("corpus.jsonl", '{"_id": "b", "text": "x"}', "line 4 repeats the id 'b' of .*line 2"),
        ("queries.jsonl", '{"_id": "q1", "text": "x"}', "line 4 repeats the id 'q1' of .*line 1"),
        ("corpus.jsonl", '{"text": "x"}', "line 4 has no _id"),
        ("corpus.jsonl", '{"_id": "d", "text": ["x"]}', "line 4: a cell holds several"),
        ("corpus.jsonl", '{"_id": "d", "text": "\\ud800"}', "line 4: it is not valid Unicode"),
        ("corpus.jsonl", '{"_id": "d", "te', "line 4 is not a JSON record"),
        ("corpus.csv", "_id,text", "has both corpus.csv and corpus.jsonl"),
        ("qrels/test.tsv", "q2\tb\t1", "line 4 gives the score 1 .* have 2 at .*line 2"),
        ("qrels/test.tsv", "q2\ta\t0.5", "line 4: the score '0.5' is not a whole number"),
        ("qrels/test.tsv", "q2\t0\ta\t1", "line 4: found 4 cells"),
        ("qrels/test.tsv", "q2", "line 4 lacks a query-id or a corpus-id"),
        ("qrels/dev.tsv", "q1\ta\t1", "must have one column or field called query-id"),
        ("qrels/dev.tsv", "query-id\tcorpus-id\tscore", "has a header but no row"),
        ("qrels/dev.tsv", "query-id\tcorpus-id\tscore\n1\ta\t1", "there is no query '1', nor any"),
        ("qrels/dev.tsv", "query-id\tcorpus-id\tscore\nq1\t1\t1", "every score would be 0"),
    ],
)
def test_a_folder_is_refused_with_the_line(name, line, error):
    folder_with(name, line)
    with pytest.raises(LayerprobeError, match=error):
        load("data")


def test_a_folder_that_lacks_a_file_names_it():
    (folder_with() / "queries.jsonl").unlink()
    with pytest.raises(LayerprobeError, match=r"has no queries\.jsonl"):
        load("data")


def test_a_table_gives_the_same_in_any_format():
    Path("t.csv").write_text(f"My judgements\n\n{TABLE},Dogs bark.,\n")
    expected = {"owls": ("test", {"Owls hunt.": 2}), "cats": ("test", {"Cats sleep.": 1})}
    examples = load("t.csv@kind=retrieval@dev=0")
    assert judged(examples) == expected and len(examples.documents) == 3
    assert re.match("1 row.* have no query.*line 7", examples.warnings[0])
    frame = pd.read_csv("t.csv", skiprows=2).set_axis(["Question", "Answer", "stars"], axis=1)
    frame.to_parquet("t.parquet")
    named = "@kind=retrieval@dev=0@query=question@document=answer"
    assert judged(load(f"t.parquet{named}@score=stars")) == expected
    assert judged(load(f"t.parquet{named}"))["owls"][1] == {"Owls hunt.": 1, "Cats sleep.": 1}
    frame.columns = ["query", "document", "label"]
    frame.attrs["options"] = {"kind": "retrieval", "dev": 0}
    assert judged(load(frame)) == expected


@pytest.mark.parametrize(
    ("content", "options", "error"),
    [
        (TABLE + "dogs,,1", "", "line 5 has no document"),
        (TABLE + "dogs,Dogs bark.,", "", "line 5: the score '' is not"),
        (TABLE + "dogs,Dogs bark, loudly,1", "", "line 5: found 4 cells"),
        (TABLE + "owls,Owls hunt.,1", "", "line 5 gives the score 1"),
        ("question,answer\na,b", "", "has no column 'query'.*FILE@query=COLUMN"),
        ("query,document\na,b", "", "too few different rows"),
        ("query,document", "", "no row with a query"),
        (TABLE, "@dev=half", "dev is 'half'"),
        (TABLE, "@folds=5", "search table option 'folds'"),
    ],
)
def test_a_table_is_refused_with_the_line(content, options, error):
    Path("t.csv").write_text(content + "\n")
    with pytest.raises(LayerprobeError, match=error):
        load(f"t.csv@kind=retrieval{options}")


def test_half_of_a_tables_queries_are_held_out_and_look_alikes_stay_together():
    queries = [text for i in range(20) for text in (f"query {i}", f"Query  {i}")]
    frame = pd.DataFrame({"query": queries, "document": range(40)})
    frame.attrs["options"] = {"kind": "retrieval"}
    examples = load(frame)
    splits = examples.splits
    assert re.match("20 query.* only in case or spacing.*row 1", examples.warnings[0])
    assert (splits == "dev").sum() == 20 and (splits[::2] == splits[1::2]).all()


def test_a_limit_keeps_the_relevant_documents_and_as_many_others():
    few = load(save_beir("data", *generated_search())).subsample(5, 0)
    relevant = {name for grades in few.documents.relevant for name in grades}
    assert len(few.sentences) == 10 and len(few.documents) == len(relevant) + 5
    assert relevant < set(few.documents.ids)
    assert [f"d{name[1:]}" for name in few.documents.query_ids] == [
        next(iter(grades)) for grades in few.documents.relevant
    ]


@pytest.mark.parametrize(
    ("header", "options", "error"),
    [
        ("text,note,score", "", "has one text in a row"),
        ("text,text2,score", "", "too few pairs"),
        ("text,text2,score", "@folds=3", "has no folds"),
    ],
)
def test_pairs_that_cannot_be_correlated_are_refused(header, options, error):
    Path("t.csv").write_text(f"{header}\na,b,1\nc,d,2\ne,f,3\n")
    with pytest.raises(LayerprobeError, match=error):
        load(f"t.csv@kind=similarity{options}")
