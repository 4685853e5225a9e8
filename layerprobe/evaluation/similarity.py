"""Tasks whose labels are scores: the trained regressor, and untrained cosine."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.folds import make_folds, outer_fold_count
from layerprobe.evaluation.outcome import Outcome, in_groups
from layerprobe.evaluation.protocols import Protocol
from layerprobe.probes.features import Features
from layerprobe.probes.training import GRADES, FitSpec, Objective

CORRELATIONS = ("pearson", "spearman")
Similarity = Callable[[NDArray[Any], NDArray[Any]], Any]


def cosine(u: NDArray[Any], v: NDArray[Any]) -> float:
    """SentEval's formula to the letter, since other roundings reorder near-ties. Zeros give 0."""
    lengths = np.linalg.norm(u) * np.linalg.norm(v)
    return float(np.dot(u, v) / lengths) if lengths else 0.0


def similarities(
    vectors: NDArray[Any], rows: NDArray[Any], measure: Similarity = cosine
) -> NDArray[np.float64]:
    """One for each pair in `rows`, whose sides are adjacent in `vectors`."""
    return np.nan_to_num([float(measure(vectors[2 * row], vectors[2 * row + 1])) for row in rows])


def correlate(kind: str, found: NDArray[Any], gold: NDArray[Any]) -> Any:
    """SciPy's (coefficient, p-value). Both are NaN where a side is constant."""
    from scipy import stats

    if not (np.ptp(found) and np.ptp(gold)):
        return np.nan, np.nan
    return stats.pearsonr(found, gold) if kind == "pearson" else stats.spearmanr(found, gold)


def aggregate(kind: str, subsets: dict[str, tuple[NDArray[Any], NDArray[Any]]]) -> dict[str, float]:
    """The three ways in which papers sum up a year's subsets of (found, gold)."""
    each = [correlate(kind, *pair)[0] for pair in subsets.values()]
    joined = map(np.concatenate, zip(*subsets.values(), strict=True))
    return {
        "mean": float(np.mean(each)),
        "wmean": float(np.average(each, weights=[len(gold) for _, gold in subsets.values()])),
        "all": float(correlate(kind, *joined)[0]),
    }


def _correlations(found: NDArray[Any], gold: NDArray[Any], name: str = "{}") -> dict[str, float]:
    return {
        name.format(kind): 100 * float(correlate(kind, found, gold)[0]) for kind in CORRELATIONS
    }


def _notes(metrics: dict[str, float], vectors: NDArray[Any] | None = None) -> list[str]:
    notes = []
    if vectors is not None and (zeros := int((~vectors.any(1)).reshape(-1, 2).any(1).sum())):
        notes.append(f"{zeros} pair(s) have a zero vector, and so a cosine of 0")
    if undefined := [name for name, value in metrics.items() if np.isnan(value)]:
        notes.append(f"constant scores leave {', '.join(undefined)} undefined")
    return notes


def evaluate_regression(
    features: Features, examples: Examples, protocol: Protocol, seed: int
) -> Iterator[Outcome]:
    """Predictions are compared with the raw gold scores, although they cannot fall below 1."""
    train, dev, test = (examples.rows(split) for split in ("train", "dev", "test"))
    penalties, gold = protocol.penalties(examples.task), examples.labels
    low, step = 0.0, 1.0
    if examples.task.format == "records":  # any scale, so the training range becomes 1 to 5
        step = float(np.ptp(gold[train])) / (GRADES - 1) or 1
        low = gold[train].min() - step
    lanes = [FitSpec(variant, train, dev, penalties) for variant in range(len(features.vectors))]
    objective = Objective((gold - low) / step, None)
    probes = protocol.fit(examples.task, features, objective, lanes, seed)
    for candidates in in_groups(probes, lambda probe: probe.lane, len(penalties)):
        best = max(candidates, key=lambda probe: (probe.dev_score, -probe.penalty))
        found, tuned = low + step * best.predict(test), low + step * best.dev_predictions
        metrics = _errors(found, gold[test]) | _correlations(tuned, gold[dev], "dev{}")
        predictions = {"dev": (dev, tuned), "test": (test, found)}
        penalty = penalties[best.penalty]
        yield Outcome(best.lane, metrics, predictions, penalty, _notes(metrics), best.mix)


def _errors(found: NDArray[Any], gold: NDArray[Any]) -> dict[str, float]:
    return {**_correlations(found, gold), "mse": float(np.mean((found - gold) ** 2))}


def evaluate_regression_folds(
    features: Callable[[Ints], Features], examples: Examples, protocol: Protocol, seed: int
) -> Iterator[Outcome]:
    """Each fold is tested once, with the next as dev. Scores are over all the predictions."""
    rows = np.arange(len(examples.labels))
    count = max(outer_fold_count(examples, protocol.kfold), 3)
    folds = [held for _, held in make_folds(examples, rows, count, seed)]
    outcomes: dict[int, list[Outcome]] = {}
    fold_of = np.repeat(np.arange(len(folds)), [*map(len, folds)])[np.concatenate(folds).argsort()]
    for test, dev in zip(folds, [*folds[1:], folds[0]], strict=True):
        splits = np.full(len(rows), "train")
        splits[test], splits[dev] = "test", "dev"
        fold = replace(examples, splits=splits, task=replace(examples.task, scheme="regression"))
        for outcome in evaluate_regression(features(fold.rows("train")), fold, protocol, seed):
            outcomes.setdefault(outcome.variant, []).append(outcome)
    for variant, each in outcomes.items():
        joined = {split: np.empty(len(rows)) for split in ("dev", "test")}
        for outcome in each:
            for split, (held, found) in outcome.predictions.items():
                joined[split][held] = found
        gold, mixes = examples.labels, [one.mix for one in each if one.mix is not None]
        metrics = _errors(joined["test"], gold) | _correlations(joined["dev"], gold, "dev{}")
        predictions = {split: (rows, found) for split, found in joined.items()}
        mix = np.mean(mixes, 0) if mixes else None
        outcome = Outcome(variant, metrics, predictions, notes=_notes(metrics), mix=mix)
        extra = {"fold": dict.fromkeys(predictions, fold_of)}
        yield replace(outcome, extra=extra, folds=[one.metrics for one in each])


def evaluate_cosine(features: Features, examples: Examples, *_: object) -> Iterator[Outcome]:
    """The test and dev splits, with nothing trained."""
    splits = {"test": examples.rows("test"), "dev": examples.rows("dev")}
    for variant, tensor in enumerate(features.vectors):
        vectors = tensor.cpu().numpy()
        metrics: dict[str, float] = {}
        predictions = {split: (rows, similarities(vectors, rows)) for split, rows in splits.items()}
        for split, (rows, found) in predictions.items():
            metrics |= _correlations(
                found, examples.labels[rows], "dev{}" if split == "dev" else "{}"
            )
        scored = vectors[np.repeat(examples.splits != "train", 2)]
        yield Outcome(variant, metrics, predictions, notes=_notes(metrics, scored))


def evaluate_sts(features: Features, examples: Examples, *_: object) -> Iterator[Outcome]:
    """A year of SemEval: each aggregation, then each subset."""
    subsets = {name: examples.rows(name) for name in dict.fromkeys(examples.splits.tolist())}
    for variant, tensor in enumerate(features.vectors):
        vectors = tensor.cpu().numpy()
        predictions = {name: (rows, similarities(vectors, rows)) for name, rows in subsets.items()}
        pairs = {
            name: (found, examples.labels[rows]) for name, (rows, found) in predictions.items()
        }
        metrics = {
            f"{kind}_{how}": 100 * value
            for kind in CORRELATIONS
            for how, value in aggregate(kind, pairs).items()
        }
        for name, pair in pairs.items():
            metrics |= _correlations(*pair, "{}:" + name)
        yield Outcome(variant, metrics, predictions, notes=_notes(metrics, vectors))
