"""Evaluates tasks whose labels are numbers, by training a regressor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.confidence import standardised
from layerprobe.evaluation.final_probe import FinalProbe, middle_penalty
from layerprobe.evaluation.folds import make_folds, rotating_fold_count
from layerprobe.evaluation.kind import EvaluationRequest
from layerprobe.evaluation.outcome import Outcome, in_groups
from layerprobe.evaluation.similarity import DEV_CORRELATIONS, TEST_CORRELATIONS, noting_undefined
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.regression import STANDARDISED
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import GRADES, FitSpec, FittedProbe, Objective, Training

_MEASURES = (*TEST_CORRELATIONS, Measure("mse"), *DEV_CORRELATIONS)


def regressor_training(training: Training, task: Task) -> Training:
    """Return the settings of SentEval's regressor, which takes only the loss from a protocol."""
    return Training(tenacity=3, epoch_size=50, max_epoch=1000, loss=training.loss)


def evaluate_regression(request: EvaluationRequest) -> Iterator[Outcome]:
    """Train on the training split, choose the penalty on dev, and score on test.

    Predictions are compared with the raw gold scores, although SentEval's cannot fall below 1.
    """
    return _regress(request, request.examples, request.features)


def _merit(probe: FittedProbe) -> float:
    """Return what a penalty is chosen by, where higher is better: dev loss, or else Pearson's r."""
    return probe.dev_score if probe.dev_loss is None else -probe.dev_loss


def _grading(request: EvaluationRequest, train: Ints) -> tuple[float, float]:
    """Return the label of grade 0 and the size of a grade. A user's training range is 1 to 5."""
    examples = request.examples
    if examples.task.format != "records" or not request.setup.probe.scales_labels:
        return 0.0, 1.0
    step = float(np.ptp(examples.labels[train])) / (GRADES - 1) or 1
    return examples.labels[train].min() - step, step


def _regress(
    request: EvaluationRequest, examples: Examples, features: Features, *, is_fold: bool = False
) -> Iterator[Outcome]:
    penalties = request.setup.penalties
    train, dev, test = (examples.rows(split) for split in ("train", "dev", "test"))
    gold, (low, step) = examples.labels, _grading(request, train)
    specs = [FitSpec(variant, train, dev, penalties) for variant in range(len(features.vectors))]
    probes = request.setup.fit(features, Objective((gold - low) / step, None), specs, request.seed)
    for candidates in in_groups(probes, lambda probe: probe.spec_index, len(penalties)):
        best = max(candidates, key=lambda probe: (_merit(probe), -probe.penalty_index))
        on_test = best.predict(test)
        outcome = Outcome(
            best.spec_index,
            {
                "dev": (dev, low + step * best.dev_predictions),
                "test": (test, low + step * on_test),
            },
            penalty=penalties[best.penalty_index],
            mix=best.mix,
            converged=best.converged,
        )
        if not is_fold:
            final = partial(
                FinalProbe, best, train, penalties[best.penalty_index], False, low, step
            )
            outcome = replace(outcome, final_probe=final)
        elif len(penalties) > 1:
            # One fold's penalty may shrink its predictions to a thousandth of another's.
            # Correlated together as they are, they would score far too low.
            on_train = best.predict(train).astype(float)
            by_split = {
                "dev": standardised(best.dev_predictions, on_train),
                "test": standardised(on_test, on_train),
            }
            outcome = replace(outcome, extra={STANDARDISED: by_split})
        yield noting_undefined(outcome.measured(examples, _MEASURES))


def evaluate_regression_folds(request: EvaluationRequest) -> Iterator[Outcome]:
    """Test each fold once, with the next fold as dev, and score all the predictions together."""
    examples = request.examples
    rows, count = np.arange(len(examples.labels)), rotating_fold_count(examples, request.kfold)
    folds = [held for _, held in make_folds(examples, rows, count, request.seed)]
    by_variant: dict[int, list[Outcome]] = {}
    for test, dev in zip(folds, [*folds[1:], folds[0]], strict=True):
        splits = np.full(len(rows), "train")
        splits[test], splits[dev] = "test", "dev"
        fold = replace(examples, splits=splits)
        training = fold.rows("train")
        for outcome in _regress(request, fold, request.make_features(training), is_fold=True):
            by_variant.setdefault(outcome.variant, []).append(outcome)
    for variant, outcomes in by_variant.items():
        yield _over_folds(variant, outcomes, request)


def _refit(request: EvaluationRequest, variant: int, penalty: float) -> FinalProbe:
    """Train a variant's regressor on all the rows of a cross-validated task."""
    examples = request.examples
    rows = examples.rows("all")
    low, step = _grading(request, rows)
    objective = Objective((examples.labels - low) / step, None)
    spec = FitSpec(variant, rows, None, (penalty,))
    (probe,) = request.setup.fit(request.features, objective, [spec], request.seed)
    return FinalProbe(probe, rows, penalty, is_refitted=True, offset=low, scale=step)


def _over_folds(variant: int, folds: Sequence[Outcome], request: EvaluationRequest) -> Outcome:
    """Join the folds' outcomes. Each row is test data in one fold, and dev data in another."""
    examples = request.examples
    rows = np.arange(len(examples.labels))
    joined = {split: np.empty(len(rows)) for split in ("dev", "test")}
    extra = {name: {split: np.empty(len(rows)) for split in joined} for name in folds[0].extra}
    fold_of = np.empty(len(rows), int)
    for number, fold in enumerate(folds):
        fold_of[fold.predictions["test"][0]] = number
        for split, (held, found) in fold.predictions.items():
            joined[split][held] = found
            for name, by_split in fold.extra.items():
                extra[name][split][held] = by_split[split]
    mixes = [fold.mix for fold in folds if fold.mix is not None]
    outcome = Outcome(
        variant,
        {split: (rows, found) for split, found in joined.items()},
        mix=np.mean(mixes, 0) if mixes else None,
        extra={"fold": dict.fromkeys(joined, fold_of), **extra},
        folds=[fold.values for fold in folds],
        converged=all(fold.converged for fold in folds),
        final_probe=partial(_refit, request, variant, middle_penalty([f.penalty for f in folds])),
    )
    return noting_undefined(outcome.measured(examples, _MEASURES))
