import os
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.datasets.catalogue import catalogue, task_names
from layerprobe.datasets.loading import load_examples

FULL = [name for name in task_names("downstream") if name not in ("SNLI", "ImageCaptionRetrieval")]
SICK = (
    b"id\ta\tb\tscore\tlabel\n"
    b"1\ta\tb\t1.5\tNEUTRAL\n"
    b'2\t"c\td\t5\tENTAILMENT\n'
    b"3\te\tf\t2\tCONTRADICTION\n"
)


def load(folder, name, *contents):
    """Write the task's files, repeating the last content as needed, and read them."""
    task = catalogue()[name]
    for number, path in enumerate(task.files.values()):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(contents[min(number, len(contents) - 1)])
    return load_examples(task, folder)


@pytest.mark.parametrize("name", FULL)
def test_official_files_give_the_published_sizes(name, shared):
    examples = load_examples(catalogue()[name], shared / "data/senteval")
    assert (len(examples.labels), examples.origin) == (examples.task.size, "official")
    assert len(examples.sentences) == examples.sides * examples.task.size


def test_latin_1_is_text_and_only_newlines_end_lines(tmp_path):
    examples = load(tmp_path, "MR", b"caf\xe9\na\x85b\n\n", b"no\n")
    assert examples.sentences == ["café", "a b", "", "no"]
    assert (examples.labels.tolist(), examples.origin) == ([1, 1, 1, 0], "unofficial")


def test_pairs_lie_side_by_side_and_quotes_are_characters(tmp_path):
    examples = load(tmp_path, "SICKEntailment", SICK.replace(b"\n", b"\r\n"))
    assert examples.sentences[:4] == ["a", "b", '"c', "d"]
    assert examples.labels[:3].tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("MRPC", [b""], r"train.txt is empty"),
        ("SICKRelatedness", [SICK, SICK.split(b"\n")[0]], r"trial.txt has no labelled example"),
        (
            "SICKRelatedness",
            [SICK + b"4\ta\tb\n"],
            r"train.txt, line 5: found 3 field\(s\), expected 4",
        ),
        (
            "SICKRelatedness",
            [SICK + b"4\ta\tb\tnan\n"],
            "line 5: the label is 'nan', expected a score",
        ),
        ("SICKEntailment", [SICK + b"4\ta\tb\t1\tMAYBE\n"], "expected one of CONTRADICTION"),
        (
            "SICKEntailment",
            [SICK.replace(b"NEUTRAL", b"ENTAILMENT"), SICK],
            "Class 'NEUTRAL'.* missing",
        ),
        ("SNLI", [b"a\nb\n", b"neutral\n"], r"s1.train has 2, .*s2.train has 1"),
        ("STS13", [b"no tab\n", b"1\n"], r"FNWN.txt, line 1: found 1 field"),
    ],
)
def test_bad_files_are_named(name, contents, message, tmp_path):
    with pytest.raises(LayerprobeError, match=message):
        load(tmp_path, name, *contents)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.sampled_from(["1", "9", "a b", "", '"', "inf"]), max_size=5), max_size=3)
)
def test_every_table_line_is_an_example_or_an_error(tmp_path, extra):
    lines = ["\t".join(fields) for fields in extra]
    try:
        examples = load(tmp_path, "SICKRelatedness", SICK + "\n".join(lines).encode(), SICK)
    except LayerprobeError as error:
        assert "SICK_train.txt, line" in str(error)
    else:
        assert len(examples.rows("train")) == 3 + sum(bool(line.strip()) for line in lines)


def test_coco_gives_five_captions_an_image_and_subsamples_whole_images(tmp_path):
    record = {
        "features": np.ones((3, 4), np.float32),
        "image_to_caption_ids": {i: list(range(6 * i, 6 * i + 6)) for i in range(3)},
        "captions": {i: {"cleaned_caption": f"c{i}"} for i in range(18)},
    }
    examples = load(tmp_path, "ImageCaptionRetrieval", pickle.dumps(record, protocol=2))
    assert examples.sentences[4:6] == ["c4 .", "c6 ."]
    assert examples.images.shape == (9, 4)
    assert sorted(np.bincount(examples.subsample(7, 1).labels, minlength=9)) == [0] * 3 + [5] * 6


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(LayerprobeError, match="mkdir, which is not plain data"):
        load(tmp_path, "ImageCaptionRetrieval", pickle.dumps(MakesFolder()))
    assert not (tmp_path / "made").exists()


def test_a_spreadsheets_quoting_gets_a_notice(tmp_path, capsys):
    load(tmp_path, "SICKRelatedness", SICK + b'4\t" Hi , " I said . " Go "\tb\t1\n')
    assert not capsys.readouterr().err
    load(tmp_path, "SICKRelatedness", SICK + b'4\t"I said "" hi "" ."\tb\t1\n')
    assert "quoted by a spreadsheet" in capsys.readouterr().err
