"""A run's scores, one variant and task at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.evaluation.controls import CONTROLS, all_controls
from layerprobe.metrics.measure import Measure, dev_measure, fold_measures
from layerprobe.metrics.predictions import from_frame
from layerprobe.metrics.resampling import Draws
from layerprobe.results.reading import Run

_ROUNDING = 0.05


class Score(NamedTuple):
    """A score and its 95% interval. NaN stands for what is missing or undefined."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class ScoredCell:
    """One variant on one task."""

    run: Run
    encoder: str
    layers: str
    pooling: str
    task: str
    protocol: str
    metric: str
    """The task's main one."""
    estimates: Mapping[str, Score]
    """All its rows of results.csv, by metric."""
    note: str
    files: Mapping[str, tuple[Run, str]]
    """Each metric's predictions."""

    @property
    def test(self) -> Score:
        return self.estimates[self.metric]

    @property
    def dev_metric(self) -> str | None:
        dev = dev_measure(self.metric, self.estimates)
        return dev.name if dev else None

    @property
    def dev(self) -> float | None:
        """None if there is no dev data, or the score on it is undefined."""
        value = self.estimates[self.dev_metric].value if self.dev_metric else np.nan
        return None if np.isnan(value) else value

    @property
    def folds(self) -> list[str]:
        """If every example is both dev and test data, the dev metric of each outer fold."""
        return [measure.name for measure in fold_measures(self.metric, self.estimates)]

    def chance(self, split: str = "test") -> float:
        """The score of the best constant guess, or of a uniform one if none was saved."""
        about = self.run.info["tasks"][self.task]
        if "chance" in about:
            return float(about["chance"][split])
        return 100 / about["classes"] if about["classes"] else 0.0

    def beats_chance(self, split: str = "test") -> bool:
        """Whether its score on 'test' or 'dev' is above chance by more than rounding."""
        score = self.dev if split == "dev" else self.test.value
        return score is not None and score > self.chance(split) + _ROUNDING

    @property
    def under_trained(self) -> bool:
        """Whether its probe may have stopped after too few steps."""
        return bool(self.run.info["tasks"][self.task].get("under_trained"))

    @property
    def controls(self) -> dict[str, Score]:
        """The scores of those that are in the main metric, by the control's name."""
        names = {name: self._measure(name).name for name, c in all_controls().items() if c.prefix}
        return {key: self.estimates[name] for key, name in names.items() if name in self.estimates}

    def _measure(self, control: str) -> Measure:
        return all_controls()[control].measure(self.metric) if control else Measure(self.metric)

    def _file(self, control: str) -> tuple[Run, str]:
        return self.files[self._measure(control).name]

    def predictions(self, control: str = "") -> pd.DataFrame:
        """Its own, or a control's."""
        run, name = self._file(control)
        return run.read_predictions(name, self.task)

    def array(self, name: str, control: str = "") -> NDArray[np.generic] | None:
        """One of those that were saved with the cell, if it is still there."""
        run, file = self._file(control)
        return run.folder.arrays(file, [name]).get(name)

    def draws(self, split: str = "test", control: str = "") -> Draws:
        """The main metric's on test, or the dev metric's on dev."""
        measure = dev_measure(self.metric, self.estimates) if split == "dev" else self._measure("")
        assert measure is not None, f"{self.task} has no dev data"
        if control and control not in CONTROLS:  # it is a column of the cell's own predictions
            measure = self._measure(control)
        elif (saved := self.array(split, control)) is not None:
            return Draws(saved[1:].astype(float), float(saved[0]))
        return measure.draws(from_frame(self.predictions(control))[split])

    def joined(self, other: "ScoredCell") -> "ScoredCell":
        """With the controls and seeds that another run has for the same cell."""
        estimates, files = {**other.estimates, **self.estimates}, {**other.files, **self.files}
        return replace(self, estimates=estimates, files=files)


def scored_cells(run: Run) -> list[ScoredCell]:
    """In the order of results.csv."""
    names = ["encoder", "layers", "pooling", "task", "protocol"]
    columns = [*names, "metric", "value", "ci_low", "ci_high", "note", "predictions"]
    cells: dict[tuple[str, ...], dict[str, tuple[Score, str, str]]] = {}
    for *cell, metric, value, low, high, note, file in run.table[columns].to_numpy().tolist():
        cells.setdefault(tuple(cell), {})[metric] = Score(value, low, high), note, file
    found = []
    for (encoder, layers, pooling, task, protocol), rows in cells.items():
        main = run.info["tasks"][task]["metric"]
        estimates = {metric: row[0] for metric, row in rows.items()}
        files = {metric: (run, row[2]) for metric, row in rows.items()}
        labels = encoder, layers, pooling, task, protocol
        found.append(ScoredCell(run, *labels, main, estimates, rows[main][1], files))
    return found
