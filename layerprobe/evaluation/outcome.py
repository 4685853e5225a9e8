"""Holds what an evaluator gives for one variant: its predictions, and the scores that follow."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.final_probe import FinalProbe
from layerprobe.metrics.measure import Measure, SplitName
from layerprobe.metrics.predictions import DEV_SPLITS, Predictions, split_predictions
from layerprobe.metrics.resampling import Draws
from layerprobe.pooling.steps import StepParameters

Item = TypeVar("Item")


class ExternalResults(NamedTuple):
    """What stands in for an outcome's predictions when another package has done the scoring."""

    table: pd.DataFrame
    """The predictions file. It has no rows if the package gives no per-example results."""
    draws: Mapping[SplitName, Draws]
    """Those of the main metric."""
    note: str
    """A clause on what the score lacks, if anything."""


@dataclass(frozen=True)
class Outcome:
    """One variant's result on one task. An evaluator fills in predictions, and calls `measured`."""

    variant: int
    """Its position in `Features.vectors`."""
    predictions: Mapping[str, tuple[Ints, NDArray[Any]]]
    """For each split: the examples, and the class or number that was predicted for each."""
    values: Mapping[Measure, float] = field(default_factory=dict)
    """The scores, in the order and on the scale of results.csv. NaN is an undefined score."""
    class_scores: NDArray[Any] | None = None
    """(test examples, classes): the probe's scores, from which its test predictions follow."""
    penalty: float | None = None
    """The one that won, if there was a single choice."""
    notes: list[str] = field(default_factory=list)
    mix: NDArray[np.float64] | None = None
    """The winning probe's; under nested validation, the mean over the outer folds."""
    extra: Mapping[str, Mapping[str, NDArray[Any]]] = field(default_factory=dict)
    """Further columns of the predictions, each by split."""
    baselines: Mapping[str, Mapping[str, NDArray[Any]]] = field(default_factory=dict)
    """What built-in controls predict for the same examples, by control and then by split."""
    folds: Sequence[Mapping[Measure, float]] = ()
    """Under cross-validation, each outer fold's dev scores."""
    converged: bool = True
    """False if a probe that was tested had stopped at its solver's iteration limit."""
    dev_splits: Collection[str] = DEV_SPLITS
    """The keys of `predictions` that hold dev rows. All the others count as test rows."""
    final_probe: Callable[[], FinalProbe] | None = None
    """Returns the probe that stands for the variant, if the kind trains the protocol's. Under
    cross-validation each call trains one."""
    step_parameters: Sequence[StepParameters] = ()
    """In a search, what `Variant.fit` learned from the corpus for the pooling's fitted steps."""
    fitted_on: Ints | None = None
    """The examples that fitted the pooling, if neither `default_training_rows` nor the probe's."""
    external: ExternalResults | None = None

    @property
    def metrics(self) -> dict[str, float]:
        """The scores, under their names in results.csv."""
        return {measure.name: value for measure, value in self.values.items()}

    def measured(self, examples: Examples, measures: Sequence[Measure]) -> "Outcome":
        """Return the outcome with these measures added, as computed from its predictions.

        Those that need margins are left out if it has none.
        """
        can_rank = "margin" in self.extra or examples.is_multilabel
        measures = [m for m in measures if can_rank or not m.record.needs_margins]
        if not measures:
            return self
        tables = split_predictions(self._table(examples, measures), self.dev_splits)
        return self.with_values({m: m.value(tables[m.split]) for m in measures})

    def with_values(self, values: Mapping[Measure, float]) -> "Outcome":
        """Return the outcome with scores added that do not follow from its predictions."""
        return replace(self, values={**self.values, **values})

    def table(self, examples: Examples) -> Predictions:
        """Return the predictions as they are saved: by source row, with classes by name."""
        table = self._table(examples, self.values)
        return table.take(np.argsort(table["row"], kind="stable"))

    def _table(self, examples: Examples, measures: Iterable[Measure]) -> Predictions:
        """Return the columns that these measures need, with rows in the order of scoring."""
        which, found = map(np.concatenate, zip(*self.predictions.values(), strict=True))
        sizes = [len(rows) for rows, _ in self.predictions.values()]
        columns = {
            "row": examples.source_rows[which],
            "split": np.repeat(list(self.predictions), sizes),
            "label": examples.labels[which],
            "prediction": found.astype(float) if found.dtype.kind == "f" else found,
        }
        if examples.words:
            columns["sentence"] = examples.words.sentence[which]
            columns["word"] = examples.words.forms[which]
        if examples.groups is not None:
            columns["group"] = examples.groups[which]
        for name, by_split in {**self.baselines, **self.extra}.items():
            columns[name] = np.concatenate([by_split[split] for split in self.predictions])
        if examples.classes and not examples.is_multilabel:
            for name in ("label", "prediction", *self.baselines):
                columns[name] = np.array(examples.classes, object)[columns[name]]
        if self.class_scores is not None and any(m.record.needs_scores for m in measures):
            columns["scores"] = np.full((len(which), len(examples.classes)), np.nan)
            columns["scores"][columns["split"] == "test"] = self.class_scores
        return Predictions(columns, examples.classes, examples.positive)


def in_groups(
    items: Iterable[Item], key: Callable[[Item], Hashable], size: int
) -> Iterator[list[Item]]:
    """Yield the items of each key together, as soon as `size` of them have come."""
    waiting: defaultdict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        waiting[key(item)].append(item)
        if len(waiting[key(item)]) == size:
            yield waiting.pop(key(item))
