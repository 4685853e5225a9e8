import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.core.textfile import decode_lines
from layerprobe.datasets.catalogue import catalogue, select_tasks
from layerprobe.datasets.loading import load_examples
from layerprobe.datasets.probing import parse_probing

PATH = Path("data.txt")
TASK = 'tr\t5\ta b\ntr\t10\tx\tc  d\nva\t5\t"e\nte\t10\tNA\n'
line = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"), max_size=6)


@given(
    st.lists(line | st.sampled_from(["a\x85b", "a\u2028b", "a\x0cb", ""]), max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_lines_survive_any_encoding_and_line_end(lines, encoding, end):
    assert decode_lines("".join(text + end for text in lines).encode(encoding), PATH) == lines


@given(
    st.lists(
        st.sampled_from(["語ÃÃ本日", "Ã©", "©", "€", "\x01\x02", "🙂", "#$%", " ", "ÿþ", "a"])
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from([1, 300]),
)
def test_valid_unicode_is_never_taken_for_another_encoding(pieces, encoding, repeats):
    text = "charset=cp1252" + "".join(pieces) * repeats
    assert decode_lines(text.encode(encoding), PATH) == [text]


def test_mixed_encodings_are_read_with_a_warning_that_names_the_line(capsys):
    assert decode_lines("é\n\n".encode() + b"caf\xe9", PATH) == ["Ã©", "", "café"]
    assert "Warning: data.txt, line 3 is not UTF-8" in capsys.readouterr().err


def test_windows_1252_is_read_with_a_notice(capsys):
    assert decode_lines(b"caf\xe9 \x93x\x94\nlast", PATH) == ["café “x”", "last"]
    assert "Windows-1252" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a\n\n\x81", "data.txt, line 3 is not UTF-8, and the file is not Windows-1252"),
        ("ab".encode("utf-16")[:-1], "UTF-16 that is cut short"),
        ("ab".encode("utf-16-le"), "NUL bytes"),
    ],
)
def test_undecodable_text_is_refused(data, message):
    with pytest.raises(LayerprobeError, match=message):
        decode_lines(data, PATH)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("tr 5 spaces", "data.txt, line 5: found 1 tab-separated"),
        ("train\t5\tx", "line 5: the split is 'train'"),
        ("tr\t\tx", "line 5: the label is empty"),
        ("te\t7\tx", "line 5: the label '7' is on no 'tr' line"),
    ],
)
def test_a_malformed_line_is_named(extra, message):
    with pytest.raises(LayerprobeError, match=message):
        parse_probing((TASK + extra).split("\n"), PATH)


def test_a_missing_split_is_named():
    with pytest.raises(LayerprobeError, match="no 'te' lines"):
        parse_probing(TASK.split("\n")[:3], PATH)


@given(
    st.lists(st.lists(st.sampled_from(["tr", "te", "5", "", " ", "a b"]), max_size=5), max_size=3)
)
def test_every_line_is_a_row_or_an_error(extra):
    lines = TASK.split("\n") + ["\t".join(fields) for fields in extra]
    try:
        rows = parse_probing(lines, PATH)
    except LayerprobeError as error:
        assert "data.txt, line" in str(error)
    else:
        assert len(rows) == sum(bool(text.strip()) for text in lines)


def test_a_task_is_read_as_senteval_reads_it(tmp_path, monkeypatch):
    (tmp_path / "probing").mkdir()
    (tmp_path / "probing/tree_depth.txt").write_text(TASK)
    monkeypatch.setenv("LAYERPROBE_DATA", str(tmp_path))
    examples = load_examples(catalogue()["Depth"])
    assert examples.sentences == ["a b", "c d", '"e', "NA"]
    assert (examples.classes, examples.labels.tolist()) == (["10", "5"], [1, 0, 1, 0])
    assert examples.origin == "unofficial"
    with pytest.raises(LayerprobeError, match=r"past_present.txt, which does not exist.*--data"):
        load_examples(catalogue()["Tense"])


def test_first_use_downloads_the_official_file(server):
    checksum = hashlib.sha256(TASK.encode()).hexdigest()
    sources, checksums = [{"url": f"{server.url}/f"}], {"all": f"sha256:{checksum}"}
    server.files["/f"] = TASK.encode()
    task = replace(catalogue()["Depth"], sources=sources, checksums=checksums)
    assert load_examples(task).origin == "official"


def test_tasks_go_by_any_of_their_names():
    names = [task.name for task in select_tasks("bshift, TENSE,SentLen,BigramShift")]
    assert names == ["BigramShift", "Tense", "Length"]
    assert (len(select_tasks("probing")), len(select_tasks("starter"))) == (10, 5)
    message = r"Did you mean 'BShift'\?.*starter, demo, classification"
    with pytest.raises(LayerprobeError, match=message):
        select_tasks("bshfit")


def test_a_subsample_is_stratified_and_seeded():
    whole = load_examples(catalogue()["starter-length"])
    part = whole.subsample(60, seed=1)
    for split in ("train", "dev", "test"):
        assert np.bincount(part.labels[part.splits == split]).tolist() == [10] * 6
    assert part.sentences == [whole.sentences[row] for row in part.source_rows]
    assert part.key == whole.subsample(60, seed=1).key != whole.subsample(60, seed=2).key
    assert whole.subsample(10**6, seed=1).limit is None


def test_a_subsample_trains_on_every_class():
    part = load_examples(catalogue()["starter-word-content"]).subsample(20, seed=1)
    assert sorted(part.labels[part.splits == "train"]) == list(range(60))
