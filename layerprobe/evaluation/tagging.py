"""Evaluates tasks with a class for each word, such as tagging and named entities."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.classification import evaluate_split
from layerprobe.evaluation.kind import EvaluationRequest
from layerprobe.evaluation.outcome import Outcome
from layerprobe.metrics.measure import Measure

_SPAN_TAGS = ("B-", "I-", "M-", "E-", "S-", "L-", "U-")


def most_frequent_tag(examples: Examples) -> Ints:
    """Return, for each word, its form's commonest training tag, or else the commonest of all."""
    assert examples.words is not None
    forms, train = examples.words.forms, examples.rows("train")
    counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for form, label in zip(forms[train], examples.labels[train].tolist(), strict=True):
        counts[form][label] += 1
    best = {form: tags.most_common(1)[0][0] for form, tags in counts.items()}
    usual = np.bincount(examples.labels[train]).argmax()
    return np.array([best.get(form, usual) for form in forms])


def positive_share(examples: Examples) -> NDArray[np.float64]:
    """Return, for each word, how often its form is positive in training, or else any form is."""
    assert examples.words is not None
    train = examples.rows("train")
    is_positive = examples.labels[train] == examples.classes.index(examples.positive)
    forms, form_of = np.unique(examples.words.forms, return_inverse=True)
    seen = np.bincount(form_of[train], minlength=len(forms))
    positives = np.bincount(form_of[train], is_positive, len(forms))
    return np.where(seen > 0, positives / np.maximum(seen, 1), is_positive.mean())[form_of]


def marks_spans(examples: Examples) -> bool:
    """Return whether a task's examples are words whose tags mark entities, as B-PER does."""
    are_span_tags = all(name == "O" or name.startswith(_SPAN_TAGS) for name in examples.classes)
    return examples.words is not None and are_span_tags


def evaluate_words(request: EvaluationRequest) -> Iterator[Outcome]:
    """Score the protocol's probe on a fixed split, with a baseline, and for entities span F1."""
    examples = request.examples
    baseline = most_frequent_tag(examples)
    measures = [Measure(examples.task.metric, control="baseline")]
    if marks_spans(examples):
        measures.append(Measure("span_f1"))
    shares = positive_share(examples) if examples.is_binary else None
    for outcome in evaluate_split(request):
        rows_of = {split: rows for split, (rows, _) in outcome.predictions.items()}
        guesses = {split: baseline[rows] for split, rows in rows_of.items()}
        extra = dict(outcome.extra)
        if shares is not None:  # hard guesses would rank worse than any probe's margins
            extra["baseline_margin"] = {split: shares[rows] for split, rows in rows_of.items()}
        with_baseline = replace(outcome, baselines={"baseline": guesses}, extra=extra)
        yield with_baseline.measured(examples, measures)
