"""Holds the predictions that a metric is computed from."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.metrics.resampling import Draws, Resampling

DEV_SPLITS = ("dev", "dev-i2t", "dev-t2i")
"""The values of the `split` column that mark dev rows. All other rows count as test rows."""
SCORE_PREFIX = "score:"
"""A predictions file holds `scores` as one column for each class, named by this and the class."""
LABEL_SCORE_PREFIX = "label-score:"
"""The same for a multi-label task. There, `label` and `prediction` are JSON lists of names."""
MARGIN_PREFIX = "margin:"
"""A predictions file names the column `margin` by this and the positive class."""
_CAPTION_SPLITS = ("dev-i2t", "dev-t2i", "test-i2t", "test-t2i")
# Under cross-validation, each of two examples trains the probe that scores the other, so their
# errors go together. Where there is nothing to learn, that doubles the variance of a score.
_CROSS_VALIDATION_WIDENING = 2**0.5


class Predictions:
    """A table of one variant's predictions on the test rows of a task, or on its dev rows.

    `predictions[name]` is a column of the predictions file, as an array. Every table has `row`,
    `split`, `label` and `prediction`; classes appear under their names. For a metric that
    `needs_scores`, test rows also have the probe's `scores`, of shape (rows, classes). With two
    classes, `margin` is higher the more a row looks like the `positive` one. In a multi-label task,
    `label` and `prediction` are (rows, classes) booleans, and every row has `scores`.

    Args:
        columns: The arrays, each with one entry for each row.
        classes: The names of the classes, in the order of `scores`. Empty if there are none, or if
            they are not known.
        positive: The class that a metric for two classes is about. By default the second, or '1'
            if the classes are not known.
    """

    def __init__(
        self,
        columns: Mapping[str, NDArray[Any]],
        classes: Sequence[str] = (),
        positive: str | None = None,
    ) -> None:
        self.columns = columns
        self.classes = classes
        if positive is None:
            positive = classes[1] if len(classes) > 1 else "1"
        self.positive = positive
        self._parent: tuple[Predictions, NDArray[np.bool_]] | None = None
        self._subsets: dict[str, Predictions] = {}
        self._draws: dict[object, Draws] = {}

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column]

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def __len__(self) -> int:
        return len(self["label"])

    @property
    def is_multilabel(self) -> bool:
        """Whether a row has any number of labels."""
        return self["label"].ndim == 2

    @property
    def is_cross_validated(self) -> bool:
        """Whether each row was predicted in a fold, by a probe that the other folds trained."""
        return "fold" in self and bool(self["fold"][0] >= 0)

    @cached_property
    def resampling(self) -> Resampling:
        """The bootstrap resamples of the rows. Groups, sentences and images are drawn whole."""
        if self._parent is not None:
            parent, rows = self._parent
            return parent.resampling.restricted_to(rows)
        if self["split"][0] in _CAPTION_SPLITS:
            unit = "label"  # the image
        else:
            unit = next(name for name in ("group", "sentence", "row") if name in self)
        return Resampling(self[unit], _CROSS_VALIDATION_WIDENING if self.is_cross_validated else 1)

    def take(self, rows: NDArray[Any]) -> "Predictions":
        """Return a new table of the rows that an index array or a mask selects."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Predictions(columns, self.classes, self.positive)

    def subset(self, name: str) -> "Predictions":
        """Return the rows whose `split` is `name`. They keep the whole table's resamples."""
        if name not in self._subsets:
            rows = np.asarray(self["split"] == name)
            self._subsets[name] = self.take(rows)
            self._subsets[name]._parent = self, rows
        return self._subsets[name]

    def resampled(self, function: Callable[["Predictions"], Draws]) -> Draws:
        """Return `function(self)`, computed only once, as several metrics may build on it."""
        if function not in self._draws:
            self._draws[function] = function(self)
        return self._draws[function]


def split_predictions(
    whole: Predictions, dev_splits: Collection[str] = DEV_SPLITS
) -> dict[str, Predictions]:
    """Return the 'dev' rows and the 'test' rows of a table. Either may be empty."""
    is_dev = np.isin(whole["split"], list(dev_splits))
    return {"dev": whole.take(is_dev), "test": whole.take(~is_dev)}


def to_frame(whole: Predictions) -> pd.DataFrame:
    """Return a table of dev and test rows as a predictions file holds it."""
    flat = dict(whole.columns)
    if "margin" in flat:
        flat[MARGIN_PREFIX + whole.positive] = flat.pop("margin")
    if whole.is_multilabel:
        flat |= {name: _as_lists(flat[name], whole.classes) for name in ("label", "prediction")}
    if "scores" in flat:
        prefix = LABEL_SCORE_PREFIX if whole.is_multilabel else SCORE_PREFIX
        names = [prefix + name for name in whole.classes]
        flat |= dict(zip(names, flat.pop("scores").T, strict=True))
    return pd.DataFrame(flat)


def from_frame(table: pd.DataFrame) -> dict[str, Predictions]:
    """Return the 'dev' rows and the 'test' rows of a predictions file."""
    columns = {name: table[name].to_numpy() for name in table.columns}
    prefix = LABEL_SCORE_PREFIX if holds_label_lists(table) else SCORE_PREFIX
    scored = [name for name in columns if name.startswith(prefix)]
    if scored:
        columns["scores"] = table[scored].to_numpy()
    positive = None
    for name in table.columns:
        if name.startswith(MARGIN_PREFIX):
            columns["margin"], positive = columns.pop(name), name.removeprefix(MARGIN_PREFIX)
    classes = [name.removeprefix(prefix) for name in scored]
    if holds_label_lists(table):
        columns |= {name: _from_lists(columns[name], classes) for name in ("label", "prediction")}
    return split_predictions(Predictions(columns, classes, positive))


def holds_label_lists(table: pd.DataFrame) -> bool:
    """Return whether a predictions file is that of a multi-label task."""
    return any(name.startswith(LABEL_SCORE_PREFIX) for name in table.columns)


def _as_lists(matrix: NDArray[np.bool_], classes: Sequence[str]) -> NDArray[Any]:
    """Return each row of (rows, classes) booleans as a JSON list of names."""
    names = np.array(classes, object)
    return np.array([json.dumps(list(names[row]), ensure_ascii=False) for row in matrix], object)


def _from_lists(cells: NDArray[Any], classes: Sequence[str]) -> NDArray[np.bool_]:
    numbers = {name: number for number, name in enumerate(classes)}
    matrix = np.zeros((len(cells), len(classes)), bool)
    for row, cell in zip(matrix, cells, strict=True):
        row[[numbers[name] for name in json.loads(cell)]] = True
    return matrix
