"""Evaluates classification by SentEval's three schemes: a fixed split, k-fold and nested k-fold.

SentEval rounds scores to two decimals before it compares them, and a tie goes to the first.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.confidence import confidence_columns, fold_margins, margins
from layerprobe.evaluation.final_probe import FinalProbe, middle_penalty
from layerprobe.evaluation.folds import inner_fold_count, make_folds, outer_fold_count
from layerprobe.evaluation.kind import EvaluationRequest
from layerprobe.evaluation.outcome import Outcome, in_groups
from layerprobe.metrics.classification import percent
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.resampling import Floats
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, FittedProbe, Objective, labels_from

_DEV_ACCURACY = Measure("acc", "dev")
_SENTEVAL_FOLD_SEED = 1111


class _Tuned(NamedTuple):
    """The result of choosing a penalty by k-fold on one training set, and then testing."""

    dev_accuracy: float
    penalty: float
    dev_rows: Ints
    dev_predictions: NDArray[Any]
    dev_folds: Ints
    dev_margins: Floats | None
    """Standardised. They are computed only if the main metric needs them."""
    test_rows: Ints
    test_scores: NDArray[Any]
    test_margins: Floats | None
    """Only two classes have them. They are standardised if several probes share the test rows."""
    mix: NDArray[np.float64] | None
    converged: bool
    probe: FittedProbe | None
    """The one that was tested. Outer folds drop theirs, which would keep their features alive."""


def _test_measures(task: Task) -> list[Measure]:
    """Return accuracy, whichever F1 the task asks for, and its main metric."""
    measures = [Measure("acc")]
    if task.f1:
        measures.append(Measure("f1"))
    if task.macro_f1:
        measures.append(Measure("macro_f1"))
    return list(dict.fromkeys([*measures, Measure(task.metric)]))


def _other_dev_measures(task: Task) -> list[Measure]:
    """Return the main metric on dev, unless it is accuracy, which every scheme computes anyway."""
    main = Measure(task.metric, "dev")
    return [] if main == _DEV_ACCURACY else [main]


def _merit(probe: FittedProbe) -> float:
    """Return what a penalty is chosen by, where higher is better: dev loss, or else accuracy."""
    return percent(probe.dev_score) if probe.dev_loss is None else -probe.dev_loss


def evaluate_majority(request: EvaluationRequest) -> Iterator[Outcome]:
    """Predict the commonest training class; under cross-validation, the commonest of all."""
    examples = request.examples
    known = np.isin(examples.splits, ["train", "all"])
    test = np.flatnonzero(np.isin(examples.splits, ["test", "all"]))
    found = np.full(len(test), np.bincount(examples.labels[known]).argmax())
    extra = {"margin": {"test": np.zeros(len(test))}} if examples.is_binary else {}
    outcome = Outcome(0, {"test": (test, found)}, extra=extra)
    yield outcome.measured(examples, _test_measures(examples.task))


def evaluate_split(request: EvaluationRequest) -> Iterator[Outcome]:
    """Train on the training split, choose the penalty on dev, and score on test.

    SentEval refits the winner on the same data with the same seed, so we keep the winner instead.
    """
    examples, features, penalties = request.examples, request.features, request.setup.penalties
    train, dev, test = (examples.rows(split) for split in ("train", "dev", "test"))
    objective = Objective(examples.labels, len(examples.classes))
    specs = [FitSpec(variant, train, dev, penalties) for variant in range(len(features.vectors))]
    probes = request.setup.fit(features, objective, specs, request.seed)
    for candidates in in_groups(probes, lambda probe: probe.spec_index, len(penalties)):
        best = max(candidates, key=lambda probe: (_merit(probe), -probe.penalty_index))
        scores = {"dev": best.scores(dev), "test": best.scores(test)}
        found = {}
        if examples.is_binary:
            found = {split: margins(of_split, examples) for split, of_split in scores.items()}
        outcome = Outcome(
            best.spec_index,
            {"dev": (dev, best.dev_predictions), "test": (test, labels_from(scores["test"]))},
            class_scores=scores["test"],
            penalty=penalties[best.penalty_index],
            mix=best.mix,
            extra=confidence_columns(request, {"dev": len(dev), "test": len(test)}, scores, found),
            converged=best.converged,
            final_probe=partial(FinalProbe, best, train, penalties[best.penalty_index]),
        )
        dev_measures = [_DEV_ACCURACY, *_other_dev_measures(examples.task)]
        yield outcome.measured(examples, [*_test_measures(examples.task), *dev_measures])


def evaluate_kfold(request: EvaluationRequest) -> Iterator[Outcome]:
    """Choose the penalty by k-fold on the training split, refit, and score on test.

    The dev predictions are the winning penalty's, each from the fold that left the example out.
    """
    examples = request.examples
    train = examples.rows("train")
    sets = [(train, examples.rows("test"))]
    for variant, (tuned,) in _cross_validate(request, request.features, sets, request.seed):
        assert tuned.probe is not None
        fold_of = {"dev": tuned.dev_folds, "test": np.full(len(tuned.test_rows), -1)}
        confidence = confidence_columns(
            request,
            {split: len(folds) for split, folds in fold_of.items()},
            {"test": tuned.test_scores},
            {"dev": tuned.dev_margins, "test": tuned.test_margins},
        )
        outcome = Outcome(
            variant,
            {
                "dev": (tuned.dev_rows, tuned.dev_predictions),
                "test": (tuned.test_rows, labels_from(tuned.test_scores)),
            },
            class_scores=tuned.test_scores,
            penalty=tuned.penalty,
            mix=tuned.mix,
            extra={"fold": fold_of, **confidence},
            converged=tuned.converged,
            final_probe=partial(FinalProbe, tuned.probe, train, tuned.penalty),
        )
        outcome = outcome.measured(examples, _test_measures(examples.task))
        outcome = outcome.with_values({_DEV_ACCURACY: tuned.dev_accuracy})
        yield outcome.measured(examples, _other_dev_measures(examples.task))


def evaluate_nested(request: EvaluationRequest) -> Iterator[Outcome]:
    """Test every example once, in its outer fold, with the penalty chosen on the other folds."""
    examples = request.examples
    # SentEval ignores its seed for these folds. A user's table need not follow that habit.
    fold_seed = request.seed if examples.task.format == "records" else _SENTEVAL_FOLD_SEED
    count = outer_fold_count(examples, request.kfold)
    sets = make_folds(examples, examples.rows("all"), count, fold_seed)
    if not request.fits_pooling:
        for variant, folds in _cross_validate(request, request.features, sets, fold_seed):
            yield _over_folds(variant, folds, request)
        return
    by_variant: dict[int, list[_Tuned]] = {}
    for train, test in sets:
        # No name holds the features, so that one fold's are freed before the next one's are made.
        for variant, folds in _cross_validate(
            request, request.make_features(train), [(train, test)], fold_seed
        ):
            by_variant.setdefault(variant, []).extend(folds)
    for variant, folds in by_variant.items():
        yield _over_folds(variant, folds, request)


def _over_folds(variant: int, folds: Sequence[_Tuned], request: EvaluationRequest) -> Outcome:
    """Join the outer folds of nested validation into one outcome."""
    examples = request.examples
    rows = np.concatenate([fold.test_rows for fold in folds])
    scores = np.concatenate([fold.test_scores for fold in folds])
    found = labels_from(scores)
    voted, correct = _inner_votes(folds, examples)
    mixes = [fold.mix for fold in folds if fold.mix is not None]
    fold_of = np.repeat(np.arange(len(folds)), [len(fold.test_rows) for fold in folds])
    dev_margins = _joined([fold.dev_margins for fold in folds])
    if dev_margins is not None:
        dev_margins = _by_example(dev_margins, folds, examples).mean(1)[rows]
    confidence = confidence_columns(
        request,
        {"dev": len(rows), "test": len(rows)},
        {"test": scores},
        {"dev": dev_margins, "test": _joined([fold.test_margins for fold in folds])},
    )
    outcome = Outcome(
        variant,
        {"dev": (rows, voted[rows]), "test": (rows, found)},
        class_scores=scores,
        mix=np.mean(mixes, 0) if mixes else None,
        extra={
            "fold": {"dev": fold_of, "test": fold_of},
            "correct": {"dev": correct[rows], "test": 1.0 * (found == examples.labels[rows])},
            **confidence,
        },
        folds=[_dev_values(fold, examples) for fold in folds],
        converged=all(fold.converged for fold in folds),
        final_probe=partial(_refit, request, variant, middle_penalty([f.penalty for f in folds])),
    )
    if examples.groups is None:
        dev_accuracy = float(round(np.mean([fold.dev_accuracy for fold in folds]), 2))
    else:  # folds of groups may differ widely in size, so each row counts once
        dev_accuracy = percent(float(correct.mean()))
    outcome = outcome.measured(examples, [Measure("acc")])
    outcome = outcome.with_values({_DEV_ACCURACY: dev_accuracy})
    # These are over all folds at once, as one fold may lack a class.
    others = [Measure("macro_f1")] if examples.task.macro_f1 else []
    for dev in _other_dev_measures(examples.task):
        others += [Measure(dev.metric), dev]
    return outcome.measured(examples, others)


def _refit(request: EvaluationRequest, variant: int, penalty: float) -> FinalProbe:
    """Train a variant's probe on all the rows of a cross-validated task."""
    examples = request.examples
    rows, objective = examples.rows("all"), Objective(examples.labels, len(examples.classes))
    spec = FitSpec(variant, rows, None, (penalty,))
    (probe,) = request.setup.fit(request.features, objective, [spec], request.seed)
    return FinalProbe(probe, rows, penalty, is_refitted=True)


def _dev_values(fold: _Tuned, examples: Examples) -> Mapping[Measure, float]:
    """Return one outer fold's dev scores, which owe nothing to its test rows."""
    outcome = Outcome(
        0,
        {"dev": (fold.dev_rows, fold.dev_predictions)},
        {_DEV_ACCURACY: fold.dev_accuracy},
        extra={} if fold.dev_margins is None else {"margin": {"dev": fold.dev_margins}},
    )
    return outcome.measured(examples, _other_dev_measures(examples.task)).values


def _joined(pieces: Sequence[Floats | None]) -> Floats | None:
    """Concatenate the margins of some folds, or return None if they have none."""
    present = [piece for piece in pieces if piece is not None]
    return np.concatenate(present) if present else None


def _by_example(values: NDArray[Any], folds: Sequence[_Tuned], examples: Examples) -> NDArray[Any]:
    """Arrange a value for each dev row of each outer fold as (examples, folds - 1).

    An example is dev data in every outer fold but its own.
    """
    rows = np.concatenate([fold.dev_rows for fold in folds])
    return values[np.argsort(rows, kind="stable")].reshape(len(examples.labels), -1)


def _inner_votes(folds: Sequence[_Tuned], examples: Examples) -> tuple[Ints, NDArray[np.float64]]:
    """Return each example's commonest dev prediction, and the share of those that are right."""
    from scipy.stats import mode

    votes = _by_example(np.concatenate([fold.dev_predictions for fold in folds]), folds, examples)
    if _other_dev_measures(examples.task):
        # These votes get scored, so a tie goes to the earliest, which favours no class.
        support = np.stack([(votes == vote[:, None]).sum(1) for vote in votes.T], 1)
        commonest = votes[np.arange(len(votes)), support.argmax(1)]
    else:
        commonest = mode(votes, 1).mode
    return commonest, (votes == examples.labels[:, None]).mean(1).round(4)


def _cross_validate(
    request: EvaluationRequest,
    features: Features,
    sets: Sequence[tuple[Ints, Ints]],
    fold_seed: int,
) -> Iterator[tuple[int, list[_Tuned]]]:
    """For each variant and each (train, test) of `sets`, choose a penalty by k-fold, and refit."""
    examples, setup, penalties = request.examples, request.setup, request.setup.penalties
    objective = Objective(examples.labels, len(examples.classes))
    kfold = min(inner_fold_count(examples, request.kfold, train) for train, _ in sets)
    folds = [make_folds(examples, train, kfold, fold_seed) for train, _ in sets]
    ranks_dev = Measure(examples.task.metric).record.needs_margins
    # A GPU trains all the variants at once. A CPU gains nothing by that, so it finishes each.
    count = len(features.vectors)
    size = count if features.device.type == "cuda" else 1
    for first in range(0, count, size):
        jobs = [(variant, i) for variant in range(first, first + size) for i in range(len(sets))]
        specs = [FitSpec(variant, *fold, penalties) for variant, i in jobs for fold in folds[i]]
        scores = np.empty((len(jobs), len(penalties), kfold))
        losses = np.full_like(scores, np.nan)
        dev_predictions, dev_margins = {}, {}
        for probe in setup.fit(features, objective, specs, request.seed, dev_only=not ranks_dev):
            job, fold = divmod(probe.spec_index, kfold)
            scores[job, probe.penalty_index, fold] = probe.dev_score
            if probe.dev_loss is not None:
                losses[job, probe.penalty_index, fold] = probe.dev_loss
            dev_predictions[job, probe.penalty_index, fold] = probe.dev_predictions
            if ranks_dev:
                kept, left_out = folds[jobs[job][1]][fold]
                dev_margins[job, probe.penalty_index, fold] = fold_margins(
                    probe.scores(left_out), probe, kept, request
                )
        sizes = np.array([[len(held) for _, held in folds[i]] for _, i in jobs])[:, None]
        if examples.groups is None:
            means = scores.mean(2)
        else:
            means = (scores * sizes).sum(2) / sizes.sum(2)
        accuracies = np.round(100 * means, 2)
        if np.isnan(losses).all():
            winners = accuracies.argmax(1)
        else:
            winners = (losses * sizes).sum(2).argmin(1)
        finals = [
            FitSpec(variant, sets[i][0], None, (penalties[winner],))
            for (variant, i), winner in zip(jobs, winners, strict=True)
        ]
        refits = setup.fit(features, objective, finals, request.seed)
        for probes in in_groups(refits, lambda probe: probe.spec_index // len(sets), len(sets)):
            results = []
            for probe in sorted(probes, key=lambda probe: probe.spec_index):
                job = probe.spec_index
                (variant, i), winner = jobs[job], winners[job]
                held = [rows for _, rows in folds[i]]
                found = [dev_predictions[job, winner, fold] for fold in range(kfold)]
                train, test = sets[i]
                test_scores = probe.scores(test)
                tuned = _Tuned(
                    dev_accuracy=float(accuracies[job, winner]),
                    penalty=penalties[winner],
                    dev_rows=np.concatenate(held),
                    dev_predictions=np.concatenate(found),
                    dev_folds=np.repeat(np.arange(kfold), [len(rows) for rows in held]),
                    dev_margins=_joined([dev_margins.get((job, winner, k)) for k in range(kfold)]),
                    test_rows=test,
                    test_scores=test_scores,
                    test_margins=_test_margins(test_scores, probe, train, request),
                    mix=probe.mix,
                    converged=probe.converged,
                    probe=probe if "test" in examples.splits else None,
                )
                results.append(tuned)
            yield variant, results


def _test_margins(
    scores: NDArray[Any], probe: FittedProbe, train: Ints, request: EvaluationRequest
) -> Floats | None:
    """Return a refitted probe's test margins, or None unless there are two classes."""
    examples = request.examples
    if not examples.is_binary:
        return None
    if "test" in examples.splits:  # one probe scores all the test rows
        return margins(scores, examples)
    return fold_margins(scores, probe, train, request)
