"""Defines the record that describes a metric."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from layerprobe.datasets.examples import Examples
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.resampling import Draws, Floats

PERCENT = (0.0, 100.0)


def _on_no_task(examples: Examples) -> bool:
    return False


@dataclass(frozen=True)
class Metric:
    """A metric, with all that the rest of the package knows of it."""

    title: str
    """Its name in a sentence of the report."""
    value: Callable[[Predictions], float] | None
    """Computes it, on the scale of results.csv. NaN means undefined. None is for a number that does
    not follow from predictions, such as a learned weight. That gets no interval."""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    """The lowest and highest possible values. Intervals are clipped to them."""
    resampled: Callable[[Predictions], Draws] | None = None
    """Computes it on all resamples at once. Without this, `value` is called on each in turn."""
    applies_to: Callable[[Examples], bool] = _on_no_task
    """Says on which tasks a sweep reports it, beside the metrics that their evaluators ask for."""
    needs_scores: bool = False
    """Whether it reads the `scores` column, which only trained classifiers give. The predictions
    file then holds those scores too."""
    needs_margins: bool = False
    """Whether it reads the `margin` column, which classifiers of two classes give."""
    chance: Callable[[Floats, int], float] | None = None
    """Gives the best score of a guess that ignores the text, from the (classes,) shares of the rows
    and the number of the positive class. With this, `--metric` can name it on the tasks with
    classes that it `applies_to`, so more must be better."""
    inverted_below: float | None = None
    """For a metric of ranking: its value for unrelated predictions, below which they are in the
    wrong order."""
    requirement: str = ""
    """Completes 'it needs ...' in the error for a task whose main metric it cannot be."""
    dev_metric: str = ""
    """The metric by which variants are chosen on dev data, if that is not this one."""
    saved_as: str = ""
    """Its name in results.csv, if that is not its name in the registry."""
    dev_note: str = ""
    """A sentence for the report, if the dev score needs explaining."""
    citation: str = ""
    """A line for the references of a report that uses it."""
    multilabel: "Metric | None" = None
    """What computes it on a multi-label task, if the same name serves other tasks too."""

    def form(self, is_multilabel: bool) -> "Metric":
        """Return the record whose `value`, `resampled` and `chance` suit such a task."""
        return (self.multilabel or self) if is_multilabel else self

    def draws(self, predictions: Predictions) -> Draws:
        """Return the metric on the rows as they are, and then on each bootstrap resample."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined scores
            raw = predictions.resampled(self.resampled or self._on_each_resample)
            return predictions.resampling.draws(raw.values, raw.step, self.bounds)

    def _on_each_resample(self, predictions: Predictions) -> Draws:
        assert self.value is not None, f"{self.title} does not follow from predictions"
        rows = np.arange(len(predictions))
        values = [
            self.value(predictions.take(rows.repeat(counts))) if counts.any() else np.nan
            for block in predictions.resampling.weights(rows)
            for counts in block.T.astype(int)
        ]
        return Draws(np.array(values, float))
