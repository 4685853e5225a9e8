"""Evaluates tasks whose examples have any number of labels, with a one-vs-rest probe.

All labels share a penalty. Each has its own threshold, at which it is predicted for as large a
share of the dev rows as it has of the training rows. That reads no dev label, so unlike thresholds
tuned for F1 it does not inflate the dev score by which a layer is chosen.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.confidence import shortened
from layerprobe.evaluation.final_probe import FinalProbe, middle_penalty
from layerprobe.evaluation.folds import rotating_fold_count
from layerprobe.evaluation.kind import EvaluationRequest
from layerprobe.evaluation.outcome import Outcome, in_groups
from layerprobe.metrics.measure import Measure, SplitName
from layerprobe.metrics.multilabel import mean_average_precision
from layerprobe.metrics.resampling import Floats
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, FittedProbe, Objective
from layerprobe.probes.one_vs_rest import varying_labels


class LabelScores(NamedTuple):
    """A probe's scores for some examples. A label is predicted if it is above its threshold."""

    rows: Ints
    scores: Floats
    """(rows, labels)."""
    thresholds: Floats
    """(labels,), or (rows, labels) if the rows come from several probes."""


def multilabel_outcome(
    variant: int, examples: Examples, by_split: Mapping[SplitName, LabelScores]
) -> Outcome:
    """Return the predictions and measures that follow from scores on 'test', on 'dev' or on both.

    The scores' columns are `examples.classes`.
    """
    outcome = Outcome(
        variant,
        {split: (one.rows, one.scores > one.thresholds) for split, one in by_split.items()},
        extra={"scores": {split: shortened(one.scores) for split, one in by_split.items()}},
    )
    metrics = examples.task.rules.main_metrics
    measures = [Measure(name) for name in metrics] if "test" in by_split else []
    if "dev" in by_split:
        measures.append(Measure(examples.task.metric, "dev"))
    return outcome.measured(examples, measures)


def matching_thresholds(scores: Floats, trained: NDArray[np.bool_]) -> Floats:
    """Return (labels,) thresholds that pass as large a share of `scores` as `trained` has.

    Both are (rows, labels), and need not be the same rows. A label that all training rows have, or
    none, gets 0, as its score's sign says which.
    """
    shares, thresholds = trained.mean(0), np.zeros(trained.shape[1])
    for label in varying_labels(trained):
        thresholds[label] = _threshold(scores[:, label], shares[label])
    return thresholds


def _threshold(scores: Floats, share: float) -> float:
    """Return a number that about this share of the scores is above.

    If several scores tie there, as a tree's do, they pass if that comes nearer to the share.
    """
    quantile = float(np.quantile(scores, 1 - share))
    above, reaching = (scores > quantile).mean(), (scores >= quantile).mean()
    lower = scores[scores < quantile]
    if len(lower) and reaching - share < share - above:
        return (quantile + float(lower.max())) / 2
    return quantile


def evaluate_multilabel(request: EvaluationRequest) -> Iterator[Outcome]:
    """Train on the training split, choose the penalty and thresholds on dev, and score on test."""
    examples = request.examples
    train, dev, test = (examples.rows(split) for split in ("train", "dev", "test"))
    for variant, final in _tuned_probes(request, request.features, train, dev):
        yield replace(
            multilabel_outcome(variant, examples, _scored(final, dev, test)),
            penalty=final.penalty,
            converged=final.fitted.converged,
            final_probe=partial(FinalProbe, *final),
        )


def _tuned_probes(
    request: EvaluationRequest, features: Features, train: Ints, dev: Ints
) -> Iterator[tuple[int, FinalProbe]]:
    """Yield each variant with its probe, under the penalty that does best on `dev`."""
    labels, penalties = request.examples.labels, request.setup.penalties

    def merit(probe: FittedProbe) -> tuple[float, int]:
        scores = probe.scores(dev)
        if request.setup.probe.gives_logits:
            found = -np.logaddexp(0, np.where(labels[dev], -scores, scores)).mean()
        else:
            found = np.nan_to_num(mean_average_precision(labels[dev], scores))
        return float(found), -probe.penalty_index

    specs = [FitSpec(variant, train, dev, penalties) for variant in range(len(features.vectors))]
    probes = request.setup.fit(features, Objective(labels, labels.shape[1]), specs, request.seed)
    for candidates in in_groups(probes, lambda probe: probe.spec_index, len(penalties)):
        best = max(candidates, key=merit)
        thresholds = matching_thresholds(best.scores(dev), labels[train])
        penalty = penalties[best.penalty_index]
        yield best.spec_index, FinalProbe(best, train, penalty, thresholds=thresholds)


def _scored(final: FinalProbe, dev: Ints, test: Ints) -> dict[SplitName, LabelScores]:
    assert final.thresholds is not None
    return {
        "dev": LabelScores(dev, final.scores(dev), final.thresholds),
        "test": LabelScores(test, final.scores(test), final.thresholds),
    }


class _FoldResult(NamedTuple):
    """What is kept of one fold's probe. The probe itself would keep its features alive."""

    by_split: Mapping[SplitName, LabelScores]
    penalty: float
    converged: bool


def evaluate_multilabel_folds(request: EvaluationRequest) -> Iterator[Outcome]:
    """Test each fold once, with the next fold as dev, and score all the predictions together."""
    count = rotating_fold_count(request.examples, request.kfold)
    fold_of = _fold_of_each_row(request.examples, count, request.seed)
    by_variant: defaultdict[int, list[_FoldResult]] = defaultdict(list)
    for fold in range(count):
        for variant, result in _one_fold(request, fold_of == (fold + 1) % count, fold_of == fold):
            by_variant[variant].append(result)
    for variant, folds in by_variant.items():
        yield _over_folds(variant, folds, fold_of, request)


def _fold_of_each_row(examples: Examples, count: int, seed: int) -> Ints:
    """Give the groups to the folds in turn, in the order of their rarest label, to spread that."""
    groups = np.arange(len(examples.labels)) if examples.groups is None else examples.groups
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    if len(first_rows) < count:
        raise LayerprobeError(
            f"{examples.task.name} has too few distinct texts or groups for {count} folds. Use "
            "more data, or a larger --limit."
        )
    order = np.random.RandomState(seed).permutation(len(first_rows))
    order = order[np.argsort(examples.strata[first_rows][order], kind="stable")]
    return np.asarray(order.argsort()[group_of_row] % count)


def _one_fold(
    request: EvaluationRequest, is_dev: NDArray[np.bool_], is_test: NDArray[np.bool_]
) -> Iterator[tuple[int, _FoldResult]]:
    """Yield each variant's scores, standardised on the training rows so that folds compare."""
    train, dev, test = map(np.flatnonzero, (~(is_dev | is_test), is_dev, is_test))
    features = request.make_features(train) if request.fits_pooling else request.features
    for variant, final in _tuned_probes(request, features, train, dev):
        mean, deviation = np.zeros(1), np.ones(1)
        if not request.setup.probe.scores_match_across_folds:
            on_train = final.scores(train)
            mean = on_train.mean(0)
            deviation = np.where(np.ptp(on_train, axis=0), on_train.std(0), 1)
        by_split = {}
        for split, (rows, scores, thresholds) in _scored(final, dev, test).items():
            of_rows = np.broadcast_to((thresholds - mean) / deviation, scores.shape)
            by_split[split] = LabelScores(rows, (scores - mean) / deviation, of_rows)
        yield variant, _FoldResult(by_split, final.penalty, final.fitted.converged)


def _over_folds(
    variant: int, folds: Sequence[_FoldResult], fold_of: Ints, request: EvaluationRequest
) -> Outcome:
    """Join the folds' scores. Each row is test data in one fold, and dev data in another."""
    examples, joined = request.examples, {}
    for split in folds[0].by_split:
        pieces = zip(*(fold.by_split[split] for fold in folds), strict=True)
        joined[split] = LabelScores(*map(np.concatenate, pieces))
    outcome = multilabel_outcome(variant, examples, joined)
    return replace(
        outcome,
        extra={"fold": {s: fold_of[one.rows] for s, one in joined.items()}, **outcome.extra},
        folds=[multilabel_outcome(0, examples, {"dev": f.by_split["dev"]}).values for f in folds],
        converged=all(fold.converged for fold in folds),
        final_probe=partial(_refit, request, variant, middle_penalty([f.penalty for f in folds])),
    )


def _refit(request: EvaluationRequest, variant: int, penalty: float) -> FinalProbe:
    """Train a variant's probe on all the rows, and set its thresholds on them too."""
    labels, rows = request.examples.labels, request.examples.rows("all")
    spec, objective = FitSpec(variant, rows, None, (penalty,)), Objective(labels, labels.shape[1])
    (probe,) = request.setup.fit(request.features, objective, [spec], request.seed)
    thresholds = matching_thresholds(probe.scores(rows), labels[rows])
    return FinalProbe(probe, rows, penalty, is_refitted=True, thresholds=thresholds)


def evaluate_commonest_labels(request: EvaluationRequest) -> Iterator[Outcome]:
    """Predict the commonest set of labels in training; under cross-validation, that of all rows."""
    examples = request.examples
    known = examples.labels[np.isin(examples.splits, ["train", "all"])]
    sets, counts = np.unique(known, axis=0, return_counts=True)
    test = np.flatnonzero(np.isin(examples.splits, ["test", "all"]))
    yield constant_labels_outcome(examples, test, sets[counts.argmax()])


def constant_labels_outcome(examples: Examples, test: Ints, labels: NDArray[np.bool_]) -> Outcome:
    """Return the outcome of predicting the same (labels,) for all these test rows."""
    guess = LabelScores(test, np.tile(1.0 * labels, (len(test), 1)), np.full(len(labels), 0.5))
    return multilabel_outcome(0, examples, {"test": guess})
