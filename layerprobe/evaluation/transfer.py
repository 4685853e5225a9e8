"""Scores a probe that one task trained on the rows of another table, which is its target."""

from dataclasses import replace

import numpy as np

from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.confidence import confidence_columns, margins
from layerprobe.evaluation.kind import TargetRequest
from layerprobe.evaluation.multilabel import (
    LabelScores,
    constant_labels_outcome,
    multilabel_outcome,
)
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.similarity import TEST_CORRELATIONS, noting_undefined
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.registry import added_metrics
from layerprobe.probes.fit_types import labels_from


def classify_target(request: TargetRequest) -> Outcome:
    """Predict the classes of a target's rows with the source's final probe."""
    examples, scores = request.examples, request.scores()
    found = {"test": margins(scores, examples)} if examples.is_binary else {}
    outcome = Outcome(
        request.source.variant,
        {"test": (np.arange(len(scores)), labels_from(scores))},
        class_scores=scores,
        extra=confidence_columns(request, {"test": len(scores)}, {"test": scores}, found),
    )
    return _with_class_metrics(outcome, examples)


def majority_on_target(request: TargetRequest) -> Outcome:
    """Predict the source's commonest class for every row of a target."""
    examples, (_, on_source) = request.examples, request.source.predictions["test"]
    rows = np.arange(len(examples.labels))
    extra = {"margin": {"test": np.zeros(len(rows))}} if examples.is_binary else {}
    outcome = Outcome(0, {"test": (rows, np.full(len(rows), on_source[0]))}, extra=extra)
    return _with_class_metrics(outcome, examples)


def label_target(request: TargetRequest) -> Outcome:
    """Predict the labels of a target's rows with a multi-label source's probe and thresholds."""
    assert request.source.final_probe is not None
    scores, thresholds = request.scores(), request.source.final_probe().thresholds
    assert thresholds is not None
    found = LabelScores(np.arange(len(scores)), scores, thresholds)
    return multilabel_outcome(request.source.variant, request.examples, {"test": found})


def commonest_labels_on_target(request: TargetRequest) -> Outcome:
    """Predict the source's commonest set of labels for every row of a target."""
    examples, (_, on_source) = request.examples, request.source.predictions["test"]
    return constant_labels_outcome(examples, np.arange(len(examples.labels)), on_source[0])


def regress_target(request: TargetRequest) -> Outcome:
    """Predict the scores of a target's rows with the source's final regressor."""
    examples, found = request.examples, request.scores()
    outcome = Outcome(request.source.variant, {"test": (np.arange(len(found)), found)})
    measures = [*TEST_CORRELATIONS, Measure("mse"), *map(Measure, added_metrics(examples))]
    return noting_undefined(outcome.measured(examples, measures))


def _with_class_metrics(outcome: Outcome, examples: Examples) -> Outcome:
    """Add the metrics that a target's classes allow. A main metric that they do not is NaN."""
    main, names = examples.task.metric, ["acc"]
    if np.ptp(examples.labels):
        names += ["macro_f1", "f1"] if examples.task.f1 or main == "f1" else ["macro_f1"]
    for name, metric in added_metrics(examples).items():
        if outcome.class_scores is not None or not metric.needs_scores:
            names.append(name)
    outcome = outcome.measured(examples, [Measure(name) for name in names])
    if main in names:
        return outcome
    note = f"the target has too few examples of a class for {main}"
    return replace(outcome, notes=[note]).with_values({Measure(main): np.nan})
