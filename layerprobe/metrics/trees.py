"""Defines the metrics of the structural probes, as Hewitt and Manning (2019) report them.

Rows are words. `correct` is 1, 0, or NaN where a word does not count. `spearman` repeats the
sentence's correlation for each of its words, and is NaN where the sentence does not count.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from layerprobe.core.ragged import Ints
from layerprobe.metrics.classification import resampled_accuracy
from layerprobe.metrics.metric import PERCENT, Metric
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.regression import CORRELATION_BOUNDS
from layerprobe.metrics.resampling import Draws, Floats


def _percent_correct(predictions: Predictions) -> float:
    counted = predictions["correct"][~np.isnan(predictions["correct"])]
    return 100 * float(counted.mean()) if len(counted) else np.nan


def mean_by_length(lengths: Ints, scores: Floats) -> float:
    """Average the sentences' scores within each length, and then over the lengths."""
    counted = np.unique(lengths[~np.isnan(scores)])
    return float(np.mean([scores[lengths == length].mean() for length in counted] or np.nan))


def _spearman(predictions: Predictions) -> float:
    _, firsts, lengths = np.unique(predictions["sentence"], return_index=True, return_counts=True)
    return mean_by_length(lengths, predictions["spearman"][firsts])


def _resampled_spearman(predictions: Predictions) -> Draws:
    _, sentence, lengths = np.unique(
        predictions["sentence"], return_inverse=True, return_counts=True
    )
    totals = predictions.resampling.sums(np.nan_to_num(predictions["spearman"]), lengths[sentence])
    counts = predictions.resampling.sums(pd.notna(predictions["spearman"]), lengths[sentence])
    return Draws(np.nanmean(totals / counts, 0))


UUAS = Metric(
    "UUAS",
    _percent_correct,
    PERCENT,
    resampled_accuracy,
    citation="Structural probes: Hewitt and Manning 2019",
)
ROOT_ACCURACY = replace(UUAS, title="root accuracy")
TREE_SPEARMAN = Metric(
    "Spearman", _spearman, CORRELATION_BOUNDS, _resampled_spearman, saved_as="spearman"
)
