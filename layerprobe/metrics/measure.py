"""Says which number a row of results.csv holds, and gives that row its name."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from layerprobe.metrics.metric import Metric
from layerprobe.metrics.predictions import Predictions
from layerprobe.metrics.registry import METRICS, get_metric, known_metric
from layerprobe.metrics.resampling import Draws

SplitName = Literal["test", "dev"]


@dataclass(frozen=True)
class Measure:
    """A metric, with the rows, fold, seed and control that it is measured on.

    To find a score, build its `Measure` and look its `name` up. Only the layers of a mix are ever
    read back from a name.
    """

    metric: str
    """A name in the registry of metrics."""
    split: SplitName = "test"
    subset: str = ""
    """One subset of the test rows, as in an STS year."""
    layer: str = ""
    """The layer that a mix's weight belongs to."""
    fold: int | None = None
    """One outer fold of cross-validation."""
    seed: int | None = None
    over_seeds: Literal["", "mean", "sd"] = ""
    """How the scores of all seeds are summed up."""
    control: str = ""
    """The `Control.prefix` of the control whose score this is."""

    @property
    def name(self) -> str:
        """Its entry in the `metric` column of results.csv, such as 'devacc:fold-2'."""
        name = self.metric
        if name in METRICS:
            name = METRICS[name].saved_as or name
        if self.split == "dev":
            name = f"dev{name}"
        if self.control:
            name = f"{self.control}_{name}"
        if self.over_seeds:
            name += f"_seed_{self.over_seeds}"
        if self.subset or self.layer:
            name += f":{self.subset or self.layer}"
        if self.fold is not None:
            name += f":fold-{self.fold}"
        if self.seed is not None:
            name += f":seed-{self.seed}"
        return name

    @property
    def record(self) -> Metric:
        """The metric's entry in the registry."""
        return get_metric(self.metric)

    def value(self, predictions: Predictions) -> float:
        """Compute it from the predictions of its split."""
        compute = self.record.form(predictions.is_multilabel).value
        assert compute is not None, f"{self.metric} does not follow from predictions"
        return float(compute(self._select(predictions)))

    def draws(self, predictions: Predictions) -> Draws:
        """Compute it from the predictions of its split, and then on each resample of them."""
        return self.record.form(predictions.is_multilabel).draws(self._select(predictions))

    def _select(self, predictions: Predictions) -> Predictions:
        if self.control:  # a baseline, whose predictions are a column beside the probe's
            guesses, positive = predictions[self.control], predictions.positive
            columns = {**predictions.columns, "prediction": guesses}
            if "margin" in columns:
                columns["margin"] = columns[f"{self.control}_margin"]
            predictions = Predictions(columns, predictions.classes, positive)
        return predictions.subset(self.subset) if self.subset else predictions


def dev_measure(main: str, names: Collection[str]) -> Measure | None:
    """Return the dev score by which variants are chosen, or None if it is not among `names`."""
    measure = Measure(known_metric(main).dev_metric or main, "dev")
    return measure if measure.name in names else None


def fold_measures(main: str, names: Collection[str]) -> list[Measure]:
    """Return the dev score of each outer fold that is among `names`, in the order of the folds."""
    found: list[Measure] = []
    if dev := dev_measure(main, names):
        while (measure := replace(dev, fold=len(found))).name in names:
            found.append(measure)
    return found
