"""Groups the rows of results.csv into cells, with access to their predictions and draws."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.evaluation.controls import CONTROLS, all_controls
from layerprobe.metrics.measure import Measure, dev_measure, fold_measures
from layerprobe.metrics.predictions import from_frame
from layerprobe.metrics.resampling import Draws, without_draws
from layerprobe.results.cell import TransferInfo
from layerprobe.results.reading import Run

_ROUNDING = 0.05


class Score(NamedTuple):
    """A score and its 95% interval. NaN stands for what is missing or undefined."""

    value: float
    low: float
    high: float


class MixWeights(NamedTuple):
    """The trained parameters of a scalar mix: each layer's weight, and the overall scale."""

    weights: dict[str, float]
    gamma: float
    centre: float | None
    """The mean layer under the weights (Tenney, Das and Pavlick 2019), if all are numbered."""


@dataclass(frozen=True, eq=False)
class ScoredCell:
    """The scores of one variant on one task, with those of its controls and further seeds."""

    run: Run
    encoder: str
    layers: str
    pooling: str
    task: str
    protocol: str
    metric: str
    """The task's main metric."""
    scores: Mapping[str, Score]
    """All its rows of results.csv, by metric."""
    note: str
    files: Mapping[str, tuple[Run, str]]
    """For each metric, the run and the name of the file that holds its predictions."""

    @property
    def test(self) -> Score:
        """The test score in the main metric."""
        return self.scores[self.metric]

    @property
    def dev_metric(self) -> str | None:
        """The name of the metric that is measured on dev, or None if there is no dev data."""
        dev = dev_measure(self.metric, self.scores)
        return dev.name if dev else None

    @property
    def dev(self) -> float | None:
        """The dev score, or None if there is no dev data or the score is undefined."""
        value = self.scores[self.dev_metric].value if self.dev_metric else np.nan
        return None if np.isnan(value) else value

    @property
    def folds(self) -> list[str]:
        """The names of the outer folds' dev metrics. It is empty without cross-validation."""
        return [measure.name for measure in fold_measures(self.metric, self.scores)]

    def chance(self, split: str = "test") -> float:
        """Return the score of the best constant guess, or of a uniform one if none was saved."""
        about = self.run.info["tasks"][self.task]
        if "chance" in about:
            return float(about["chance"][split])
        return 100 / about["classes"] if about["classes"] else 0.0

    def beats_chance(self, split: str = "test") -> bool:
        """Return whether the score on 'test' or 'dev' is above chance by more than rounding."""
        score = self.dev if split == "dev" else self.test.value
        return score is not None and score > self.chance(split) + _ROUNDING

    @property
    def under_trained(self) -> bool:
        """Whether its probe may have stopped after too few steps."""
        return bool(self.run.info["tasks"][self.task].get("under_trained"))

    @property
    def is_external(self) -> bool:
        """Whether another package, such as mteb, did the scoring."""
        return "external" in self.run.info["tasks"][self.task]

    @property
    def lacks_example_results(self) -> bool:
        """Whether that package gave no results for single examples, so that no test is possible."""
        return self.is_external and bool(np.isnan(self.test.low))

    @property
    def transfer(self) -> TransferInfo | None:
        """Its source and target, if its probe was trained on another task than it was tested on."""
        saved = self.run.info["tasks"][self.task].get("transfer")
        return TransferInfo(**saved) if saved else None

    @property
    def controls(self) -> dict[str, Score]:
        """The scores of those controls that are measured in the main metric, by name."""
        found = {}
        for name, control in all_controls().items():
            if control.prefix and (metric := self._measure(name).name) in self.scores:
                found[name] = self.scores[metric]
        return found

    def mix_weights(self) -> MixWeights | None:
        """Return the scalar mix that the cell trained, or None if it trained none."""
        weights = {
            name.removeprefix("mix_weight:"): score.value
            for name, score in self.scores.items()
            if name.startswith("mix_weight:")
        }
        if not weights:
            return None
        centre = None
        if all(layer.isdecimal() for layer in weights):
            centre = sum(int(layer) * weight for layer, weight in weights.items())
        return MixWeights(weights, self.scores["mix_gamma"].value, centre)

    def _measure(self, control: str) -> Measure:
        return all_controls()[control].measure(self.metric) if control else Measure(self.metric)

    def _file(self, control: str) -> tuple[Run, str]:
        return self.files[self._measure(control).name]

    def predictions(self, control: str = "") -> pd.DataFrame:
        """Read the cell's predictions, or those of one of its controls."""
        run, name = self._file(control)
        return run.read_predictions(name, self.task)

    def array(self, name: str, control: str = "") -> NDArray[np.generic] | None:
        """Read an array that was saved with the cell or a control. Return None if it is gone."""
        run, file = self._file(control)
        return run.folder.arrays(file, [name]).get(name)

    def draws(self, split: str = "test", control: str = "") -> Draws:
        """Return the bootstrap draws of the main metric on test, or of the dev metric on dev.

        They are computed again from the predictions if they were not saved.
        """
        measure = dev_measure(self.metric, self.scores) if split == "dev" else self._measure("")
        assert measure is not None, f"{self.task} has no dev data"
        if control and control not in CONTROLS:  # it is a column of the cell's own predictions
            measure = self._measure(control)
        elif (saved := self.array(split, control)) is not None:
            return Draws(values=saved[1:].astype(float), step=float(saved[0]))
        elif self.is_external:  # our metrics cannot compute them again
            name = replace(self._measure(control), split=measure.split).name
            return without_draws(self.scores[name].value)
        return measure.draws(from_frame(self.predictions(control))[split])

    def merged_with(self, other: "ScoredCell") -> "ScoredCell":
        """Return the cell with the controls and seeds that another run has for it too."""
        scores, files = {**other.scores, **self.scores}, {**other.files, **self.files}
        return replace(self, scores=scores, files=files)


def scored_cells(run: Run) -> list[ScoredCell]:
    """Return a run's cells, in the order of results.csv."""
    rows_by_cell: dict[tuple[str, ...], list[Any]] = {}
    for row in run.table.to_dict("records"):
        labels = row["encoder"], row["layers"], row["pooling"], row["task"], row["protocol"]
        rows_by_cell.setdefault(labels, []).append(row)
    cells = []
    for (encoder, layers, pooling, task, protocol), rows in rows_by_cell.items():
        main = run.info["tasks"][task]["metric"]
        scores = {row["metric"]: Score(row["value"], row["ci_low"], row["ci_high"]) for row in rows}
        files = {row["metric"]: (run, row["predictions"]) for row in rows}
        note = {row["metric"]: row["note"] for row in rows}[main]
        cells.append(
            ScoredCell(run, encoder, layers, pooling, task, protocol, main, scores, note, files)
        )
    return cells
