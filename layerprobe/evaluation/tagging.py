"""Evaluates tasks with a class for each word, such as tagging and named entities."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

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
    for outcome in evaluate_split(request):
        guesses = {split: baseline[rows] for split, (rows, _) in outcome.predictions.items()}
        yield replace(outcome, baselines={"baseline": guesses}).measured(examples, measures)
