"""Defines the metrics of predicted classes: accuracy, and three kinds of F1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.metrics.metric import PERCENT, Metric
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.resampling import RESAMPLES, Draws

EntitySpan = tuple[int, int, str]
"""The first word, the last word and the type of an entity."""


def percent(share: float) -> float:
    """Return a share as a percentage with two decimals, as SentEval reports and compares it."""
    return round(100 * share, 2)


def _folds_count_equally(predictions: Predictions) -> bool:
    """Return whether to average over test folds as SentEval does. Groups make folds unequal."""
    is_test = predictions["split"][0] == "test"
    return predictions.is_cross_validated and is_test and "group" not in predictions


def _accuracy(predictions: Predictions) -> float:
    hits = predictions["label"] == predictions["prediction"]
    if not _folds_count_equally(predictions):
        return percent(int(hits.sum()) / len(hits))
    folds = predictions["fold"]
    by_fold = [percent(float(hits[folds == fold].mean())) for fold in np.unique(folds)]
    return float(round(np.mean(by_fold), 2))


def resampled_accuracy(predictions: Predictions) -> Draws:
    """Resample the share of correct rows. A `correct` column decides; NaN there does not count."""
    if "correct" in predictions:
        hits = predictions["correct"]
    else:
        hits = predictions["label"] == predictions["prediction"]
    weight = 1.0 * pd.notna(hits)
    if _folds_count_equally(predictions):
        weight /= np.bincount(predictions["fold"])[predictions["fold"]]
    return predictions.resampling.percentage(np.nan_to_num(hits) * weight, weight)


def _f1_terms(predictions: Predictions) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each row's share of F1's numerator and of its denominator."""
    gold = 1 * (predictions["label"] == predictions.positive)
    found = 1 * (predictions["prediction"] == predictions.positive)
    return 2 * gold * found, gold + found


def _f1(predictions: Predictions) -> float:
    hits, claims = _f1_terms(predictions)
    return percent(int(hits.sum()) / max(int(claims.sum()), 1))


def _resampled_f1(predictions: Predictions) -> Draws:
    return predictions.resampling.percentage(*_f1_terms(predictions))


def _macro_f1(predictions: Predictions) -> float:
    from sklearn.metrics import f1_score

    # Numbers sort faster than names, and fix the order in which the classes are summed.
    classes = np.array(predictions.classes, object)
    codes, _ = pd.factorize(np.r_[classes, predictions["label"], predictions["prediction"]])
    gold, found = np.split(codes[len(classes) :], 2)
    return percent(float(f1_score(gold, found, average="macro")))


def _resampled_macro_f1(predictions: Predictions) -> Draws:
    """Average over the classes that a resample holds or predicts, as scikit-learn does."""
    codes, _ = pd.factorize(np.concatenate([predictions["label"], predictions["prediction"]]))
    gold, found = np.split(codes, 2)
    hits, claims = np.zeros((2, codes.max() + 1, 1 + RESAMPLES))
    hits[: gold.max() + 1] = predictions.resampling.sums(gold == found, gold)
    for side in (gold, found):
        claims[: side.max() + 1] += predictions.resampling.sums(np.ones(len(side)), side)
    return Draws(200 * np.nanmean(hits / claims, 0), 100 / len(gold))


def entity_spans(tags: Sequence[str], sentences: Ints) -> set[EntitySpan]:
    """Return the entities that BIO-style tags mark, given each word's sentence number.

    M- means I-. As in the CoNLL evaluation, a stray I- begins an entity.
    """
    spans: list[EntitySpan] = []
    for i, tag in enumerate(tags):
        if tag != "O":
            is_open = i > 0 and sentences[i] == sentences[i - 1] and tags[i - 1][0] in "BIM"
            if is_open and tag[0] in "IMEL" and tags[i - 1][2:] == tag[2:]:
                spans[-1] = spans[-1][0], i, tag[2:]
            else:
                spans.append((i, i, tag[2:]))
    return set(spans)


def _span_f1_terms(predictions: Predictions) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each word's share of the numerator and denominator. A span counts where it begins."""
    gold = entity_spans(predictions["label"].tolist(), predictions["sentence"])
    found = entity_spans(predictions["prediction"].tolist(), predictions["sentence"])

    def at_first_word(spans: set[EntitySpan]) -> NDArray[Any]:
        starts = np.array([start for start, _, _ in spans], int)
        return np.bincount(starts, minlength=len(predictions))

    return 2 * at_first_word(gold & found), at_first_word(gold) + at_first_word(found)


def _span_f1(predictions: Predictions) -> float:
    hits, claims = _span_f1_terms(predictions)
    return round(100 * int(hits.sum()) / max(int(claims.sum()), 1), 2)


def _resampled_span_f1(predictions: Predictions) -> Draws:
    return predictions.resampling.percentage(*_span_f1_terms(predictions))


ACCURACY = Metric(
    "accuracy",
    _accuracy,
    PERCENT,
    resampled_accuracy,
    chance=lambda shares, positive: 100 * shares.max(),
)
# By chance, F1 is highest if every row is called positive, and macro F1 if each class is guessed as
# often as it occurs.
F1 = Metric(
    "F1",
    _f1,
    PERCENT,
    _resampled_f1,
    chance=lambda shares, positive: 200 * shares[positive] / (1 + shares[positive]),
    requirement="two classes",
)
MACRO_F1 = Metric(
    "macro F1",
    _macro_f1,
    PERCENT,
    _resampled_macro_f1,
    chance=lambda shares, positive: 100 / int(np.count_nonzero(shares)),
)
SPAN_F1 = Metric(
    "span F1", _span_f1, PERCENT, _resampled_span_f1, requirement="words with BIO-style tags"
)
