"""Tasks with a class for each word."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.classification import evaluate_split, test_metrics
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.protocols import Protocol
from layerprobe.probes.features import Features

_SPAN_TAGS = ("B-", "I-", "M-", "E-", "S-", "L-", "U-")


def most_frequent_tag(examples: Examples) -> Ints:
    """For each word, its form's commonest training tag, or else the commonest of all."""
    assert examples.words is not None
    forms, train = examples.words.forms, examples.rows("train")
    counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for form, label in zip(forms[train], examples.labels[train].tolist(), strict=True):
        counts[form][label] += 1
    best = {form: tags.most_common(1)[0][0] for form, tags in counts.items()}
    usual = np.bincount(examples.labels[train]).argmax()
    return np.array([best.get(form, usual) for form in forms])


def entity_spans(tags: Sequence[str], sentences: Ints) -> set[tuple[int, int, str]]:
    """Each entity as (first word, last word, type).

    M- means I-. As in the CoNLL evaluation, a stray I- begins an entity.
    """
    spans: list[tuple[int, int, str]] = []
    for i, tag in enumerate(tags):
        if tag != "O":
            is_open = i and sentences[i] == sentences[i - 1] and tags[i - 1][0] in "BIM"
            if is_open and tag[0] in "IMEL" and tags[i - 1][2:] == tag[2:]:
                spans[-1] = spans[-1][0], i, tag[2:]
            else:
                spans.append((i, i, tag[2:]))
    return set(spans)


def evaluate_words(
    features: Features, examples: Examples, protocol: Protocol, seed: int
) -> Iterator[Outcome]:
    """The protocol's probe on a fixed split, with a baseline, and for entities the F1 of spans."""
    assert examples.words is not None
    baseline, names = most_frequent_tag(examples), np.array(examples.classes)
    entities = all(name == "O" or name.startswith(_SPAN_TAGS) for name in examples.classes)
    for outcome in evaluate_split(features, examples, protocol, seed):
        rows, found = outcome.predictions["test"]
        usual = test_metrics(examples, rows, baseline[rows])["acc"]
        metrics = {**outcome.metrics, "baseline_acc": usual}
        if entities:
            gold, guessed = (
                entity_spans(names[each].tolist(), examples.words.sentence[rows])
                for each in (examples.labels[rows], found)
            )
            metrics["span_f1"] = round(
                200 * len(gold & guessed) / max(len(gold) + len(guessed), 1), 2
            )
        guesses = {split: baseline[each] for split, (each, _) in outcome.predictions.items()}
        yield replace(outcome, metrics=metrics, extra={"baseline": guesses})
