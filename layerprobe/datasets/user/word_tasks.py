"""Reads a treebank or a tagged file as a task whose examples are words."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from layerprobe.core.errors import LayerprobeError, check_choice, unknown_choice
from layerprobe.core.messages import logger, warn
from layerprobe.core.ragged import offsets_of
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples, WordIndex
from layerprobe.datasets.user.conll import TaggedSentence, TaggedWord, read_conll
from layerprobe.datasets.user.folders import files_by_split
from layerprobe.datasets.user.labels import number_classes, warn_of_lookalikes
from layerprobe.datasets.user.splitting import (
    complete_splits,
    number_distinct,
    sizes_of,
    warn_of_small_test,
)

_OPTIONS = ("target", "word", "tag", "labels", "positive", "name", "format")
_TAGS: dict[str, Callable[[TaggedWord], str]] = {
    **dict.fromkeys(["upos", "pos", "tag"], lambda word: word.tag),
    "xpos": lambda word: word.xpos,
    "deprel": lambda word: word.relation.partition(":")[0],
}


class _TreeTarget(NamedTuple):
    """What a structural probe predicts. Its name in `_TREES` is also its task kind."""

    metric: str
    labels: Callable[[TaggedSentence], Any]
    """Gives a number for each word of a sentence."""


def _heads(sentence: TaggedSentence) -> list[Any]:
    sentence.depths()  # raises unless the heads form a tree
    return [word.head for word in sentence.words]


_TREES = {
    "distance": _TreeTarget("uuas", _heads),
    "depth": _TreeTarget("root_acc", TaggedSentence.depths),
}


def read_word_task(task: Task, seed: int) -> Examples:
    """Read tagged sentences, split them whole, and log what was understood."""
    for key in task.options:
        check_choice("CoNLL option", key, _OPTIONS)
    assert task.root is not None
    if "labels" in task.options and (
        len(task.files) > 1 or any((task.root / name).is_dir() for name in task.files.values())
    ):
        raise LayerprobeError(f"{task.name}: @labels= goes with a single file of sentences.")
    found = [
        (split if role == "all" else role, sentence)
        for role, name in task.files.items()
        for split, paths in files_by_split(task.root / name).items()
        for path in paths
        for sentence in read_conll(path, task.options)
    ]
    sentences = [sentence for _, sentence in found]
    text = [
        " ".join(" ".join(word.form for word in sentence.words).split()) for sentence in sentences
    ]
    given, strata = np.array([split for split, _ in found]), np.zeros(len(text), int)
    groups = number_distinct(text)
    splits, how = complete_splits(given, strata, groups, seed)
    if shared := int(np.isin(groups[splits == "test"], groups[splits == "train"]).sum()):
        warn(f"{shared:,} test sentence(s) of {task.name} are in train too.")

    words = [word for sentence in sentences for word in sentence.words]
    sentence_of = np.repeat(np.arange(len(text)), [len(sentence.words) for sentence in sentences])
    target = task.options.get("target", "tag").lower()
    classes: list[str] = []
    if target in _TREES:
        scheme, metric = target, _TREES[target].metric
        rows = np.arange(len(words))
        labels: Any = np.concatenate([_TREES[target].labels(sentence) for sentence in sentences])
    else:
        scheme, metric = "words", "acc"
        tags = _tags(words, task.options.get("target", "tag"))
        rows = np.flatnonzero([tag != "_" for tag in tags])
        if not len(rows):
            raise LayerprobeError(
                f"No word of {task.name} has a {target}. Choose another @target=."
            )
        start = f"{sentences[0].path}, line {words[0].line}"
        classes, labels = number_classes(
            [tags[i] for i in rows], lambda _: start, "Check @target=."
        )
    word_splits = splits[sentence_of[rows]]
    if len(set(word_splits.tolist())) < 3:
        raise LayerprobeError(
            f"{task.name} has too few labelled words to split ({sizes_of(word_splits)}). It needs "
            "more sentences, with a blank line after each."
        )
    kind = f"{len(classes):,} classes" if classes else f"tree {target}"
    logger.info(
        f"{task.name}: {len(text):,} sentences, {kind}; {how}; words: {sizes_of(word_splits)}."
    )
    tested = word_splits == "test"
    advice = "Use more sentences."
    warn_of_small_test(task.name, sentence_of[rows][tested], "word(s)", "sentence", advice)
    if classes:
        warn_of_lookalikes(task, classes)
        untrained = np.flatnonzero(tested & ~np.isin(labels, labels[word_splits == "train"]))
        if len(untrained):
            first = rows[untrained[0]]
            warn(
                f"{len(untrained):,} test words of {task.name} have a tag that training lacks, so "
                f"no probe can get them right. First: '{classes[labels[untrained[0]]][:40]}' in "
                f"{sentences[sentence_of[first]].path}, line {words[first].line}."
            )
    return Examples(
        replace(task, scheme=scheme, metric=metric, size=len(rows), macro_f1=True),
        "own",
        text,
        classes,
        np.asarray(labels),
        word_splits,
        rows,
        words=_word_index(sentences, words, sentence_of).at(rows),
    )


def _tags(words: Sequence[TaggedWord], target: str) -> list[str]:
    if target.lower() in _TAGS:
        return list(map(_TAGS[target.lower()], words))
    pairs = {pair for listed in {word.features for word in words} for pair in listed.split("|")}
    features = sorted({pair.partition("=")[0] for pair in pairs} - {"_"})
    if target.lower() not in map(str.lower, features):
        raise unknown_choice("target", target, [*_TAGS, *_TREES, *features])
    return [word.feature(target) for word in words]


def _word_index(
    sentences: Sequence[TaggedSentence], words: Sequence[TaggedWord], sentence_of: Any
) -> WordIndex:
    """Locate each word. One that contains spaces covers several whitespace-separated pieces."""
    edges = offsets_of([len(word.form.split()) for word in words])
    start = edges[offsets_of([len(sentence.words) for sentence in sentences])][sentence_of]
    return WordIndex(
        sentence_of,
        edges[:-1] - start,
        edges[1:] - start,
        np.array([word.form for word in words], object),
        np.array([word.tag == "PUNCT" for word in words]),
    )
