"""Defines the record that describes a kind of task, and the request that its evaluator gets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.cosines import Cosines
from layerprobe.evaluation.outcome import Outcome
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, FittedProbe, Objective, Training
from layerprobe.probes.one_vs_rest import fit_each_label
from layerprobe.probes.probe import FitRequest, Probe


class ProbeSetup(NamedTuple):
    """The probe that a protocol trains on one task, with its settings there."""

    probe: Probe
    training: Training
    penalties: tuple[float, ...]
    """The candidates, in the order that breaks ties."""

    def fit(
        self,
        features: Features,
        objective: Objective,
        specs: Sequence[FitSpec],
        seed: int,
        *,
        dev_only: bool = False,
    ) -> Iterator[FittedProbe]:
        """Yield a fitted probe for each spec and each of its penalties, in any order."""
        request = FitRequest(features, objective, specs, self.training, seed, dev_only)
        if objective.is_multilabel and not self.probe.takes_multilabel:
            return fit_each_label(self.probe, request)
        return self.probe.fit(request)


@dataclass(frozen=True)
class EvaluationRequest:
    """Everything that an evaluator is given."""

    examples: Examples
    setup: ProbeSetup
    kfold: int
    """The protocol's number of folds."""
    seed: int
    make_features: Callable[[Ints], Features]
    """Gives all examples' vectors, with any fitted pooling fitted on the given examples only."""
    fits_pooling: bool = False
    """Whether the vectors depend on those examples, as with `sif` and `/standardize`."""
    cosines: Cosines | None = None
    """What a search gets in place of features, since its corpus may not fit in memory."""

    @cached_property
    def features(self) -> Features:
        """The vectors, fitted on the training split, or without one on all the examples."""
        return self.make_features(default_training_rows(self.examples))


def default_training_rows(examples: Examples) -> Ints:
    """Return the examples that fit a pooling: the training split, or without one, all."""
    rows = np.flatnonzero(examples.splits == "train")
    return rows if len(rows) else np.arange(len(examples.splits))


class TargetRequest(NamedTuple):
    """Everything that is needed to score one variant's probe on a table of `--test-on`."""

    source: Outcome
    """The variant's outcome on the task that trained the probe."""
    examples: Examples
    """The target's, all in the test split, and labelled with the source's classes."""
    rows: Ints
    """Their numbers in the source's features, where they follow its own examples."""
    setup: ProbeSetup

    def scores(self) -> NDArray[Any]:
        """Return the final probe's (examples, classes) scores, or its (examples,) numbers."""
        assert self.source.final_probe is not None
        return self.source.final_probe().scores(self.rows)


class TrainingSets(NamedTuple):
    """About how many sets of rows one cell trains probes on, and how many rows each has."""

    sets: float
    """A refit with the chosen penalty counts for a third of a set."""
    rows: int


def one_training_set(examples: Examples, kfold: int) -> TrainingSets:
    """Return the work of a kind that trains once, on the training split."""
    return TrainingSets(1, int((examples.splits == "train").sum()))


def _protocols_training(training: Training, task: Task) -> Training:
    return replace(training, hidden=0) if task.linear_only else training


@dataclass(frozen=True)
class TaskKind:
    """A way to validate and score a task, with all that the rest of the package knows of it."""

    evaluate: Callable[[EvaluationRequest], Iterator[Outcome]]
    """Yields each variant's outcome as soon as it is known, in any order."""
    trains: bool = True
    """Whether it trains anything. Only then does a seed matter, so that `--seeds` repeats it."""
    uses_protocol_probe: bool = True
    """Whether what it trains is the protocol's probe. Only that can learn a `mix:` of layers."""
    uses_vectors: bool = True
    """False if its scores do not depend on the encoder, so that nothing is extracted for it."""
    scored_by: str = ""
    """Another package that does the scoring, with its own protocol, seed and metrics."""
    may_fit_on_test: bool = True
    """Whether, for lack of other texts, a pooling or TF-IDF may be fitted on the scored ones."""
    regresses: bool = False
    """Whether the probe must predict numbers."""
    is_multilabel: bool = False
    """Whether an example has any number of labels, so that the probe must score each."""
    needs_logits: bool = False
    """Whether the probe's scores must be the logits of probabilities."""
    penalty_grid: str = ""
    """The key in `Probe.penalty_grids`. A probe without that key uses its usual penalties."""
    training: Callable[[Training, Task], Training] = _protocols_training
    """Adapts the protocol's optimiser settings to a task of this kind."""
    dev_split: str = "dev"
    """The split of the data whose rows get dev predictions. Empty if there are none."""
    test_split: str = "test"
    """The same for test predictions. 'all' means that each row is tested in one fold."""
    unused_splits: tuple[str, ...] = ()
    """The splits whose vectors no score uses. A sweep extracts them only for a fitted pooling."""
    training_sets: Callable[[Examples, int], TrainingSets] = one_training_set
    """Estimates the training in one cell, from the examples and the protocol's folds."""
    sample_rows: int = 3000
    """How many rows of each split a cost estimate may run `evaluate` on."""
    score_target: Callable[[TargetRequest], Outcome] | None = None
    """Scores what it trained on another table. Without this, `--test-on` refuses its tasks."""

    @property
    def tests_every_row(self) -> bool:
        """Whether it cross-validates all rows. It must then fit poolings anew in each fold."""
        return self.test_split == "all"
