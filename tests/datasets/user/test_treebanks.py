import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.datasets.loading import load_examples
from layerprobe.datasets.user.conll import read_conll
from layerprobe.datasets.user.selection import resolve_tasks
from tests.support.user_data import load, save_treebank, treebank


@pytest.mark.parametrize(
    "name", ["UD_English-EWT/en_ewt-ud-dev", "UD_French-ParTUT/fr_partut-ud-test"]
)
def test_real_treebanks_read_as_the_conllu_library_reads_them(name, shared):
    import conllu

    path = shared / f"data/ud/{name}.conllu"
    for ours, theirs in zip(read_conll(path), conllu.parse(path.read_text("utf-8")), strict=True):
        expected = [
            (t["form"], t["upos"], t["head"], t["deprel"], (t["feats"] or {}).get("Number", "_"))
            for t in theirs
            if isinstance(t["id"], int)
        ]
        assert [
            (w.form, w.tag, w.head, w.relation, w.feature("number")) for w in ours.words
        ] == expected


def line(place, form, head="_"):
    return f"{place}\t{form}\t_\tX\t_\t_\t{head}\t_\t_\t_\n"


def test_multi_word_tokens_and_empty_nodes(tmp_path):
    text = (
        line("1-2", "du")
        + line(1, "de", 3)
        + line(2, "le", 3)
        + line("2.1", "est")
        + line(3, "vin", 0)
    )
    (tmp_path / "t.conllu").write_text(text, "utf-16", newline="\r\n")
    (sentence,) = read_conll(tmp_path / "t.conllu")
    assert [word.form for word in sentence.words] == ["de", "le", "vin"]
    assert (sentence.tokens, sentence.depths()) == (["du", "vin"], [1, 1, 0])


def test_a_file_of_tags(tmp_path):
    (tmp_path / "t.iob").write_text(
        "-DOCSTART- -X- O\n\n# id 1\tdomain=en\n# by a script\n# O\nNew York\tB-LOC\n \nNA O\n"
    )
    found = [
        [(word.form, word.tag) for word in each.words] for each in read_conll(tmp_path / "t.iob")
    ]
    assert found == [[("#", "O"), ("New York", "B-LOC")], [("NA", "O")]]


def test_columns_that_do_not_line_up_are_refused(tmp_path):
    path = tmp_path / "t.iob2"
    path.write_text("1\ta\tO\t-\n2\tb\tB-X\t-\n3\tc\tO\t-\n")
    with pytest.raises(LayerprobeError, match="@word=2@tag=3"):
        read_conll(path)
    assert read_conll(path, {"word": "2", "tag": "3"})[0].words[1][1:3] == ("b", "B-X")
    path.write_text("word\tpos\ttag\na\tDET\tO\nb\tVERB\t\n")
    with pytest.raises(LayerprobeError, match="line 3: expected 3 fields"):
        read_conll(path)


@given(
    st.lists(
        st.sampled_from([line(1, "a", 0), line(2, "b", 1), line(2, "b", 2), "\n", "#\n", "x\n"])
    )
)
def test_any_lines_are_refused_or_give_trees(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "any.conllu"
    path.write_text("".join(lines))
    try:
        depths = [each.depths() for each in read_conll(path)]
    except LayerprobeError as error:
        assert str(path) in str(error)
    else:
        assert all(each in ([0], [0, 1]) for each in depths)


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        (line(1, "a", 0) * 2, "upos", "line 2 is not CoNLL-U: expected word 2"),
        ("1 a _ X\n", "upos", "line 1 is not CoNLL-U: expected ten"),
        (line(1, "a", 2) + line(2, "b", 1), "depth", "line 1: this sentence's heads"),
        (treebank(20), "Numbre", "Did you mean 'Number'"),
        (treebank(20), "xpos", "No word of .* has a xpos"),
        (treebank(1), "upos", "too few labelled words"),
    ],
    ids=range(6),
)
def test_mistakes_are_explained(text, target, message, tmp_path):
    (tmp_path / "t.conllu").write_text(text)
    with pytest.raises(LayerprobeError, match=message):
        load(f"t.conllu@target={target}")


def test_without_a_training_file_part_of_dev_is_held_out(tmp_path):
    examples = load(save_treebank(tmp_path / "ud", {"dev": 50, "test": 20}))
    splits = pd.Series(examples.splits).groupby(examples.words.sentence).unique().map("".join)
    assert Counter(splits[:50]) == {"train": 45, "dev": 5} and set(splits[50:]) == {"test"}
    few = examples.subsample(3, 0)
    assert len(few.sentences) == 9
    assert " ".join(few.words.forms) == " ".join(few.sentences)


def test_built_tasks_are_balanced_true_and_keep_targets_apart(cli, tmp_path):
    folder = save_treebank(tmp_path / "UD_Toy", {"train": 900, "test": 100})
    status, output, _ = cli("tasks", "build", folder, "--out", "built")
    assert status == 0 and "skipped" not in output
    trees = {" ".join(s.tokens): s for path in folder.iterdir() for s in read_conll(path)}
    tasks = {task.name.removeprefix("Toy-"): load_examples(task) for task in resolve_tasks("built")}
    assert len(tasks) == 7
    for name, examples in tasks.items():
        labels = np.array(examples.classes)[examples.labels]
        assert (pd.crosstab(examples.splits, labels).nunique(axis=1) == 1).all(), name
        words = [text.split() for text in examples.sentences]
        if place := {"subj-number": 1, "tense": 2, "obj-number": 4}.get(name):
            targets = pd.Series([each[place] for each in words])
            assert pd.Series(examples.splits).groupby(targets).nunique().max() == 1
            assert (targets.str.endswith(("s", "ed")) == np.isin(labels, ["Plur", "Past"])).all()
        for text, label, tokens in zip(examples.sentences, labels, words, strict=True):
            if name == "length":
                low, high = map(int, label.split()[0].split("-"))
                assert low <= len(tokens) <= high
            elif name == "word-content":
                assert [token for token in tokens if token in examples.classes] == [label]
            elif name == "tree-depth":
                assert max(trees[text].depths()) == int(label)
            elif name == "bigram-shift":
                assert (text in trees) == (label == "original")


def test_a_task_with_too_little_data_is_skipped_and_other_files_are_safe(cli, tmp_path):
    (tmp_path / "t.conllu").write_text(treebank(150))
    status, output, _ = cli("tasks", "build", "t.conllu")
    assert status == 0 and "word-content: skipped, because it needs two classes" in output
    (tmp_path / "t-tasks/t-length.toml").write_text("mine")
    status, _, errors = cli("tasks", "build", "t.conllu")
    assert status == 2 and "is not ours" in errors


def test_a_treebank_without_its_words_is_refused_and_a_partial_one_gets_a_warning(tmp_path):
    blank = re.sub(r"(?m)^(\d+)\t[^\t]+", r"\1\t_", treebank(30))
    (tmp_path / "t.conllu").write_text(blank)
    with pytest.raises(LayerprobeError, match=r"Every word of .* is '_'"):
        load("t.conllu")
    (tmp_path / "t.conllu").write_text(treebank(200) + blank)
    assert "In 30 sentence(s) every word is '_'" in load("t.conllu").warnings[0]


def test_test_tags_that_training_lacks_are_counted(tmp_path):
    (tmp_path / "ner").mkdir()
    for split, tag in {"train": "B-A", "dev": "B-A", "test": "B-Z"}.items():
        text = "".join(f"{split}{i} {tag}\nruns O\n\n" for i in range(7))
        (tmp_path / f"ner/{split}.conll").write_text(text)
    assert "7 test words of ner have a tag that training lacks" in load("ner").warnings[-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_labels_in_a_parallel_file(encoding, end, tmp_path):
    (tmp_path / "d").mkdir()
    words, tags = tmp_path / "d/x.word", tmp_path / "d/x.label"
    words.write_text("".join(f"café  {i}\xa0000 \n\n" for i in range(20)), encoding, newline=end)
    tags.write_text("N\tNUM\n\n" * 20, encoding, newline=end)
    for labels in ("x.label", "d/x.label"):
        examples = load(f"d/x.word@labels={labels}")
        assert examples.words.forms[:4].tolist() == ["café", "0\xa0000", "café", "1\xa0000"]
        assert [examples.classes[i] for i in examples.labels] == ["N", "NUM"] * 20
    tags.write_text("N NUM\n\n" * 19)
    with pytest.raises(LayerprobeError, match=r"Line 39: .* 2 word\(s\), but .* 0 label"):
        load("d/x.word@labels=x.label")
