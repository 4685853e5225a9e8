"""Computes a cell's mean score over the seeds of its probe, with an interval for that mean."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from layerprobe.analysis.cells import Score, ScoredCell
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.registry import known_metric
from layerprobe.metrics.resampling import NORMAL_95, Draws


def seed_metrics(cell: ScoredCell) -> list[str]:
    """Return the name of each seed's score. The list is empty if the cell has only one seed."""
    mean = Measure(cell.metric, over_seeds="mean").name
    if mean not in cell.files:
        return []
    run, _ = cell.files[mean]  # a cell that several runs share may have more seeds in another
    seed, names = run.info["encoders"][cell.encoder]["options"]["seed"], []
    while (name := Measure(cell.metric, seed=seed).name) in cell.files:
        if cell.files[name][0] is run:
            names.append(name)
        seed += 1
    return names


def mean_over_seeds(cell: ScoredCell) -> Score:
    """Return the mean of a cell's test scores over its seeds, or with one seed, its test score."""
    names = seed_metrics(cell)
    if not names:
        return cell.test
    scores = [cell.scores[name].value for name in names]
    if np.isnan(scores).any():
        return Score(np.nan, np.nan, np.nan)
    draws = [_of_seed(cell, name).draws() for name in names]
    return mean_with_interval(scores, draws, known_metric(cell.metric).bounds)


def mean_with_interval(
    scores: Sequence[float], draws: Sequence[Draws], bounds: tuple[float, float]
) -> Score:
    """Return the mean of several seeds' scores, with a 95% interval over examples and seeds.

    The seeds share their resamples, so the mean of their draws is a bootstrap of the mean over the
    test examples. The variance of a mean of so few seeds is added to that, with Student's t at
    Welch and Satterthwaite's degrees of freedom. Seeds that agree thus get one seed's interval.
    """
    mean, count = float(np.mean(scores)), len(scores)
    of_mean = Draws(np.mean([drawn.values for drawn in draws], 0), draws[0].step, bounds)
    margins = np.abs(np.subtract(of_mean.interval(), of_mean.values[0]))
    seed_variance = np.var(scores, ddof=1) / count
    if seed_variance > 1e-12:
        variances = (margins / NORMAL_95) ** 2 + seed_variance
        freedom = (count - 1) * (variances / seed_variance) ** 2
        margins = scipy.special.stdtrit(freedom, 0.975) * np.sqrt(variances)
    low, high = np.clip([mean - margins[0], mean + margins[1]], *bounds)
    return Score(mean, float(low), float(high))


def _of_seed(cell: ScoredCell, name: str) -> ScoredCell:
    """Return the cell with one seed's score and predictions in place of the first seed's."""
    scores, files = {cell.metric: cell.scores[name]}, {cell.metric: cell.files[name]}
    return replace(cell, scores={**cell.scores, **scores}, files={**cell.files, **files})
