"""Every metric of results.csv, computed again from predictions under each resample."""

import re
import warnings
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.analysis import weighted
from layerprobe.analysis.bootstrap import RESAMPLES, Draws, Floats, Resampling
from layerprobe.evaluation.tagging import entity_spans
from layerprobe.probes.ranker import IMAGES_PER_BLOCK

_DEV_SPLITS = ("dev", "dev-i2t", "dev-t2i")
_RANKED_SPLITS = ("dev-i2t", "dev-t2i", "test-i2t", "test-t2i")
# Under cross-validation, each of two examples trains the probe that scores the other, so their
# errors go together. Where there is nothing to learn, that doubles the variance of a score.
_CROSSED = 2**0.5
_PERCENT, _POSITIVE = (0, 100), (0, np.inf)


def dev_metric(main: str, metrics: Iterable[str]) -> str | None:
    """The dev score by which variants are chosen, if the task has one."""
    dev = [name for name in metrics if name.startswith("dev") and ":" not in name]
    return f"dev{main}" if f"dev{main}" in dev else next(iter(dev), None)


def bootstrap(
    predictions: pd.DataFrame, metrics: Iterable[str], positive: str = "1"
) -> dict[str, Draws]:
    """The draws of each metric. Those whose names begin with 'dev' are of the dev rows.

    `positive` is the class that `f1` is about.
    """
    is_dev, splits, found = predictions["split"].isin(_DEV_SPLITS).to_numpy(), {}, {}
    for name in metrics:
        if (dev := name.startswith("dev")) not in splits:
            splits[dev] = _Split(predictions[is_dev == dev], positive)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined scores
            found[name] = splits[dev].draws(name.removeprefix("dev"))
    return found


class _Split:
    def __init__(self, table: pd.DataFrame, positive: str) -> None:
        self._positive = positive
        self._table, self._ranked = table, table["split"].iloc[0] in _RANKED_SPLITS
        unit = next(each for each in ("group", "sentence", "row") if each in table)
        self._crossed = "fold" in table and table["fold"].iloc[0] >= 0
        units = table["label" if self._ranked else unit].to_numpy()
        self._resampling = Resampling(units, _CROSSED if self._crossed else 1)
        self._correlations: dict[tuple[str, str | None], Floats] = {}

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self._table[column].to_numpy()

    def draws(self, metric: str) -> Draws:
        if self._ranked:
            return self._retrieval(metric)
        if metric == "spearman" and "spearman" in self._table:
            return self._by_length()
        if found := re.fullmatch(r"(pearson|spearman)(?:_(mean|wmean|all)|:(.*))?", metric):
            return self._resampling.draws(100 * self._correlation(*found.groups()))
        others: dict[str, Callable[[], Draws]] = {
            **dict.fromkeys(["acc", "uuas", "root_acc"], self._accuracy),
            "baseline_acc": lambda: self._share(self["baseline"] == self["label"], 1),
            "f1": self._f1,
            "macro_f1": self._macro_f1,
            "span_f1": self._span_f1,
            "mse": self._mse,
        }
        return others[metric]()

    def _share(self, hits: Any, counted: Any) -> Draws:
        counted = np.broadcast_to(counted, len(self._table))
        shares = self._resampling.sums(hits) / self._resampling.sums(counted)
        return self._resampling.draws(
            100 * shares, 100 / max(int(np.count_nonzero(counted)), 1), _PERCENT
        )

    def _accuracy(self) -> Draws:
        hits = self["correct"] if "correct" in self._table else self["label"] == self["prediction"]
        weight = 1.0 * pd.notna(hits)
        # Folds count equally, as in SentEval, unless groups make them unequal.
        if self._crossed and self["split"][0] == "test" and "group" not in self._table:
            weight /= np.bincount(self["fold"])[self["fold"]]
        return self._share(np.nan_to_num(hits) * weight, weight)

    def _f1(self) -> Draws:
        gold, found = (1 * (self[each] == self._positive) for each in ("label", "prediction"))
        return self._share(2 * gold * found, gold + found)

    def _macro_f1(self) -> Draws:
        """Over the classes that a resample holds or predicts, as in scikit-learn."""
        codes, _ = pd.factorize(np.concatenate([self["label"], self["prediction"]]))
        gold, found = np.split(codes, 2)
        hits, claims = np.zeros((2, codes.max() + 1, 1 + RESAMPLES))
        hits[: gold.max() + 1] = self._resampling.sums(gold == found, gold)
        for side in (gold, found):
            claims[: side.max() + 1] += self._resampling.sums(np.ones(len(side)), side)
        return self._resampling.draws(200 * np.nanmean(hits / claims, 0), 100 / len(gold), _PERCENT)

    def _span_f1(self) -> Draws:
        gold, found = (
            entity_spans(self[each].tolist(), self["sentence"]) for each in ("label", "prediction")
        )

        def at_first_word(spans: set[tuple[int, int, str]]) -> NDArray[Any]:
            return np.bincount(np.array([each[0] for each in spans], int), None, len(self._table))

        claims = at_first_word(gold) + at_first_word(found)
        return self._share(2 * at_first_word(gold & found), claims)

    def _mse(self) -> Draws:
        errors, sums = (self["prediction"] - self["label"]) ** 2, self._resampling.sums
        return self._resampling.draws(sums(errors) / sums(np.ones(len(errors))), 0, _POSITIVE)

    def _correlation(self, kind: str, how: str | None, subset: str | None) -> Floats:
        if how in ("mean", "wmean"):
            names, sizes = np.unique(self["split"], return_counts=True)
            each = [self._correlation(kind, None, name) for name in names]
            return np.asarray(np.average(each, 0, sizes if how == "wmean" else None))
        if (kind, subset) not in self._correlations:
            rows = np.asarray((self["split"] == subset) | (subset is None))
            self._correlations[kind, subset] = getattr(weighted, kind)(
                self._resampling, self["prediction"], self["label"], rows
            )
        return self._correlations[kind, subset]

    def _by_length(self) -> Draws:
        """The structural probes' Spearman: sentences are averaged within lengths, then lengths."""
        _, sentence, lengths = np.unique(self["sentence"], return_inverse=True, return_counts=True)
        scores, sums = self["spearman"], self._resampling.sums
        means = sums(np.nan_to_num(scores), lengths[sentence]) / sums(
            pd.notna(scores), lengths[sentence]
        )
        return self._resampling.draws(np.nanmean(means, 0))

    @cached_property
    def _blocks(self) -> NDArray[Any]:
        return np.unique(self["label"], return_inverse=True)[1] // IMAGES_PER_BLOCK

    def _retrieval(self, metric: str) -> Draws:
        """Blocks count equally. 'acc' is the mean of the six recalls, whose sum is `devacc`."""
        if metric == "acc":
            six = [self._retrieval(f"{way}_r{k}") for way in ("i2t", "t2i") for k in (1, 5, 10)]
            return six[0]._replace(values=np.mean([each.values for each in six], 0))
        way, what = metric.split("_")
        rows, ranks = self._table["split"].str.endswith(way).to_numpy(), self["prediction"]
        if what != "medr":
            weight = rows / np.bincount(self._blocks, rows)[self._blocks]
            return self._share((ranks < int(what[1:])) * weight, weight)
        medians = [
            np.floor(weighted.median(self._resampling, ranks, rows & (self._blocks == block))) + 1
            for block in np.unique(self._blocks)
        ]
        return self._resampling.draws(np.nanmean(medians, 0), 0, (1, np.inf))
