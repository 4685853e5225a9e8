"""Defines the metrics of image-caption retrieval: recall at k and the median rank.

A row's label is an image, and its prediction is a rank from 0 within a block of images. Rows of the
direction `i2t` rank captions for an image, and those of `t2i` the reverse. Blocks count equally.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.metrics.metric import PERCENT, Metric
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.resampling import Draws
from layerprobe.probes.ranker import IMAGES_PER_BLOCK

_RETRIEVED = {"i2t": "caption", "t2i": "image"}
_CUTOFFS = (1, 5, 10)


def _blocks(predictions: Predictions) -> NDArray[Any]:
    return np.unique(predictions["label"], return_inverse=True)[1] // IMAGES_PER_BLOCK


def _in_direction(predictions: Predictions, direction: str) -> NDArray[np.bool_]:
    return np.char.endswith(predictions["split"].astype(str), direction)


def _rows_by_block(predictions: Predictions, direction: str) -> list[NDArray[np.bool_]]:
    blocks, rows = _blocks(predictions), _in_direction(predictions, direction)
    return [rows & (blocks == block) for block in np.unique(blocks)]


def _recall(direction: str, cutoff: int, predictions: Predictions) -> float:
    hits = predictions["prediction"] < cutoff
    blocks = _rows_by_block(predictions, direction)
    return float(np.mean([100 * np.mean(hits[rows]) for rows in blocks]))


def _resampled_recall(direction: str, cutoff: int, predictions: Predictions) -> Draws:
    blocks, rows = _blocks(predictions), _in_direction(predictions, direction)
    weight = rows / np.bincount(blocks, rows)[blocks]
    return predictions.resampling.percentage((predictions["prediction"] < cutoff) * weight, weight)


def _median_rank(direction: str, predictions: Predictions) -> float:
    ranks, blocks = predictions["prediction"], _rows_by_block(predictions, direction)
    return float(np.mean([np.floor(np.median(ranks[rows])) + 1 for rows in blocks]))


def _resampled_median_rank(direction: str, predictions: Predictions) -> Draws:
    levels, level_of = np.unique(predictions["prediction"], return_inverse=True)
    by_block = []
    for rows in _rows_by_block(predictions, direction):
        below = predictions.resampling.sums(rows, level_of).cumsum(0)
        half = below[-1] / 2
        median = (levels[(below >= half).argmax(0)] + levels[(below > half).argmax(0)]) / 2
        by_block.append(np.floor(np.where(half > 0, median, np.nan)) + 1)
    return Draws(np.nanmean(by_block, 0))


def recall_sum(predictions: Predictions) -> float:
    """Return the sum of the six recalls, from 0 to 600, by which SentEval stops and chooses."""
    return sum(_recall(direction, k, predictions) for direction in _RETRIEVED for k in _CUTOFFS)


def _resampled_mean_recall(predictions: Predictions) -> Draws:
    """Resample the mean and not the sum, so that gaps are in points like all others."""
    six = [
        _resampled_recall(direction, k, predictions) for direction in _RETRIEVED for k in _CUTOFFS
    ]
    return Draws(np.mean([draws.values for draws in six], 0), six[0].step)


def _metrics_of(direction: str) -> dict[str, Metric]:
    metrics = {
        f"{direction}_r{cutoff}": Metric(
            f"{_RETRIEVED[direction]} recall at {cutoff}",
            partial(_recall, direction, cutoff),
            PERCENT,
            partial(_resampled_recall, direction, cutoff),
            dev_metric="recall_sum",
            dev_note="For retrieval, the validation score is the sum of six recalls.",
        )
        for cutoff in _CUTOFFS
    }
    metrics[f"{direction}_medr"] = Metric(
        f"median {_RETRIEVED[direction]} rank",
        partial(_median_rank, direction),
        (1, np.inf),
        partial(_resampled_median_rank, direction),
    )
    return metrics


RANKING_METRICS = _metrics_of("i2t") | _metrics_of("t2i")
RECALL_SUM = Metric(
    "sum of six recalls", recall_sum, (0, 600), _resampled_mean_recall, saved_as="acc"
)
