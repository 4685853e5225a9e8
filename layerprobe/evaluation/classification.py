"""SentEval's three schemes for classification: a fixed split, k-fold, and nested k-fold.

It rounds scores to two decimals before it compares them, and a tie goes to the first candidate.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.folds import inner_fold_count, make_folds, outer_fold_count
from layerprobe.evaluation.outcome import Outcome, in_groups
from layerprobe.evaluation.protocols import Protocol
from layerprobe.probes.features import Features
from layerprobe.probes.training import FitSpec, Objective


class _Tuned(NamedTuple):
    """The result of cross-validating on one training set, and then testing."""

    devacc: float
    penalty: float
    dev: tuple[Ints, NDArray[Any]]
    test: tuple[Ints, NDArray[Any]]
    mix: NDArray[np.float64] | None
    dev_folds: Ints
    converged: bool


def _outer_folds(
    examples: Examples, protocol: Protocol, seed: int
) -> tuple[list[tuple[Ints, Ints]], int]:
    """Nested validation's outer folds, and the seed that the inner ones share with them.

    SentEval ignores its seed for these. A user's table has no such habit to follow.
    """
    fold_seed = seed if examples.task.format == "records" else 1111
    count = outer_fold_count(examples, protocol.kfold)
    return make_folds(examples, examples.rows("all"), count, fold_seed), fold_seed


def _percent(share: float) -> float:
    return round(100 * share, 2)


def _macro_f1(gold: Ints, predictions: NDArray[Any]) -> float:
    from sklearn.metrics import f1_score

    return _percent(float(f1_score(gold, predictions, average="macro")))


def test_metrics(examples: Examples, rows: Ints, predictions: NDArray[Any]) -> dict[str, float]:
    """Accuracy, and whichever F1 the task asks for."""
    gold = examples.labels[rows]
    metrics = {"acc": _percent(int((predictions == gold).sum()) / len(gold))}
    if examples.task.f1:
        hits, claims = int((predictions & gold).sum()), int(predictions.sum() + gold.sum())
        metrics["f1"] = _percent(2 * hits / max(claims, 1))
    if examples.task.macro_f1:
        metrics["macro_f1"] = _macro_f1(gold, predictions)
    return metrics


def evaluate_split(
    features: Features, examples: Examples, protocol: Protocol, seed: int
) -> Iterator[Outcome]:
    """SentEval refits the winner on the same data with the same seed; we keep the winner."""
    train, dev, test = (examples.rows(split) for split in ("train", "dev", "test"))
    penalties, objective = (
        protocol.penalties(examples.task),
        Objective(examples.labels, len(examples.classes)),
    )
    lanes = [FitSpec(variant, train, dev, penalties) for variant in range(len(features.vectors))]
    probes = protocol.fit(examples.task, features, objective, lanes, seed)
    for candidates in in_groups(probes, lambda probe: probe.lane, len(penalties)):
        best = max(candidates, key=lambda probe: (_percent(probe.dev_score), -probe.penalty))
        found = best.predict(test)
        metrics = {**test_metrics(examples, test, found), "devacc": _percent(best.dev_score)}
        predictions = {"dev": (dev, best.dev_predictions), "test": (test, found)}
        outcome = Outcome(best.lane, metrics, predictions, penalties[best.penalty], mix=best.mix)
        yield replace(outcome, converged=best.converged)


def evaluate_kfold(
    features: Features, examples: Examples, protocol: Protocol, seed: int
) -> Iterator[Outcome]:
    """The dev predictions are the winning penalty's, each from the fold that left it out."""
    sets = [(examples.rows("train"), examples.rows("test"))]
    for variant, (tuned,) in _cross_validate(features, examples, protocol, seed, sets, seed):
        metrics = {**test_metrics(examples, *tuned.test), "devacc": tuned.devacc}
        predictions = {"dev": tuned.dev, "test": tuned.test}
        extra = {"fold": {"dev": tuned.dev_folds, "test": np.full(len(tuned.test[0]), -1)}}
        outcome = Outcome(variant, metrics, predictions, tuned.penalty, mix=tuned.mix, extra=extra)
        yield replace(outcome, converged=tuned.converged)


def evaluate_nested(
    features: Features, examples: Examples, protocol: Protocol, seed: int
) -> Iterator[Outcome]:
    """Every example is tested once, in its outer fold."""
    sets, fold_seed = _outer_folds(examples, protocol, seed)
    for variant, folds in _cross_validate(features, examples, protocol, seed, sets, fold_seed):
        yield _over_folds(variant, folds, examples)


def evaluate_nested_refitting(
    features: Callable[[Ints], Features], examples: Examples, protocol: Protocol, seed: int
) -> Iterator[Outcome]:
    """The same, for features that are fitted anew on each outer fold's training examples."""
    folds: dict[int, list[_Tuned]] = {}
    sets, fold_seed = _outer_folds(examples, protocol, seed)
    for rows in sets:
        for variant, tuned in _cross_validate(
            features(rows[0]), examples, protocol, seed, [rows], fold_seed
        ):
            folds.setdefault(variant, []).extend(tuned)
    for variant, tuned in folds.items():
        yield _over_folds(variant, tuned, examples)


def _over_folds(variant: int, folds: Sequence[_Tuned], examples: Examples) -> Outcome:
    rows, found = map(np.concatenate, zip(*(fold.test for fold in folds), strict=True))
    voted, correct = _inner_votes(folds, examples)
    if examples.groups is None:
        accuracies = [test_metrics(examples, *fold.test)["acc"] for fold in folds]
        metrics = {
            "acc": float(round(np.mean(accuracies), 2)),
            "devacc": float(round(np.mean([fold.devacc for fold in folds]), 2)),
        }
    else:  # folds of groups may differ widely in size, so each row counts once
        accuracy = test_metrics(examples, rows, found)["acc"]
        metrics = {"acc": accuracy, "devacc": _percent(float(correct.mean()))}
    if examples.task.macro_f1:  # over all folds at once, as one fold may lack a class
        metrics["macro_f1"] = _macro_f1(examples.labels[rows], found)
    mixes = [fold.mix for fold in folds if fold.mix is not None]
    mix = np.mean(mixes, 0) if mixes else None
    fold = np.repeat(np.arange(len(folds)), [len(each.test[0]) for each in folds])
    extra = {
        "fold": {"dev": fold, "test": fold},
        "correct": {"dev": correct[rows], "test": 1.0 * (found == examples.labels[rows])},
    }
    predictions = {"dev": (rows, voted[rows]), "test": (rows, found)}
    dev = [{"devacc": each.devacc} for each in folds]
    outcome = Outcome(variant, metrics, predictions, mix=mix, extra=extra, folds=dev)
    return replace(outcome, converged=all(each.converged for each in folds))


def _inner_votes(folds: Sequence[_Tuned], examples: Examples) -> tuple[Ints, NDArray[np.float64]]:
    """An example is dev data in every outer fold but its own: its usual class, and share right."""
    from scipy.stats import mode

    rows, found = map(np.concatenate, zip(*(fold.dev for fold in folds), strict=True))
    votes = found[np.argsort(rows, kind="stable")].reshape(len(examples.labels), -1)
    return mode(votes, 1).mode, (votes == examples.labels[:, None]).mean(1).round(4)


def _cross_validate(
    features: Features,
    examples: Examples,
    protocol: Protocol,
    seed: int,
    sets: Sequence[tuple[Ints, Ints]],
    fold_seed: int,
) -> Iterator[tuple[int, list[_Tuned]]]:
    """For each variant and each (train, test) of `sets`: choose a penalty by k-fold, and refit."""
    penalties, objective = (
        protocol.penalties(examples.task),
        Objective(examples.labels, len(examples.classes)),
    )
    kfold = min(inner_fold_count(examples, protocol.kfold, train) for train, _ in sets)
    folds = [make_folds(examples, train, kfold, fold_seed) for train, _ in sets]
    # A GPU trains all the variants at once. A CPU gains nothing by that, so it finishes each.
    count = len(features.vectors)
    size = count if features.device.type == "cuda" else 1
    for first in range(0, count, size):
        jobs = [(variant, i) for variant in range(first, first + size) for i in range(len(sets))]
        lanes = [FitSpec(variant, *fold, penalties) for variant, i in jobs for fold in folds[i]]
        scores = np.empty((len(jobs), len(penalties), kfold))
        guesses = {}
        for probe in protocol.fit(examples.task, features, objective, lanes, seed, dev_only=True):
            job, fold = divmod(probe.lane, kfold)
            scores[job, probe.penalty, fold] = probe.dev_score
            guesses[job, probe.penalty, fold] = probe.dev_predictions
        if examples.groups is None:
            means = scores.mean(2)
        else:
            sizes = np.array([[len(held) for _, held in folds[i]] for _, i in jobs])[:, None]
            means = (scores * sizes).sum(2) / sizes.sum(2)
        devaccs = np.round(100 * means, 2)
        winners = devaccs.argmax(1)
        finals = [
            FitSpec(variant, sets[i][0], None, (penalties[winner],))
            for (variant, i), winner in zip(jobs, winners, strict=True)
        ]
        refits = protocol.fit(examples.task, features, objective, finals, seed)
        for probes in in_groups(refits, lambda probe: probe.lane // len(sets), len(sets)):
            tuned = []
            for probe in sorted(probes, key=lambda probe: probe.lane):
                (variant, i), winner = jobs[probe.lane], winners[probe.lane]
                held = np.concatenate([rows for _, rows in folds[i]])
                found = np.concatenate([guesses[probe.lane, winner, k] for k in range(kfold)])
                test = sets[i][1], probe.predict(sets[i][1])
                devacc = float(devaccs[probe.lane, winner])
                fold_of = np.repeat(np.arange(kfold), [len(rows) for _, rows in folds[i]])
                dev, penalty = (held, found), penalties[winner]
                tuned.append(
                    _Tuned(devacc, penalty, dev, test, probe.mix, fold_of, probe.converged)
                )
            yield variant, tuned
