"""Resamples metrics from a saved predictions file."""

from collections.abc import Sequence

import pandas as pd

from layerprobe.metrics.measure import Measure
from layerprobe.metrics.predictions import DEV_SPLITS, Predictions
from layerprobe.metrics.resampling import Draws, Resampling

__all__ = ["Resampling", "bootstrap"]


def bootstrap(table: pd.DataFrame, measure: Measure, classes: Sequence[str] = ()) -> Draws:
    """Return a measure's value on its split of a predictions table, and then on each resample."""
    rows = table[table["split"].isin(DEV_SPLITS) == (measure.split == "dev")]
    columns = {name: rows[name].to_numpy() for name in rows.columns}
    return measure.draws(Predictions(columns, classes))
