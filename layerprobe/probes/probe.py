"""Defines `Probe`, an entry of the registry, and two factories for its `fit` function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, FittedProbe, Loss, Objective, Training
from layerprobe.probes.lockstep import train_probes


class FitRequest(NamedTuple):
    """Everything that a probe's `fit` is given."""

    features: Features
    objective: Objective
    specs: Sequence[FitSpec]
    training: Training
    """The protocol's optimiser settings. A probe that takes no gradient steps ignores them."""
    seed: int
    dev_only: bool = False
    """Whether only the dev results will be read, so that the weights need not be kept."""


class ProblemSize(NamedTuple):
    """The size of one fit, for estimates of memory."""

    rows: int
    width: int
    """The features of one example."""
    units: int
    """The hidden units, or without a hidden layer the classes."""
    penalties: int
    is_pairs: bool


def features_in_memory(size: ProblemSize) -> int:
    """Return the bytes of a probe that holds its training features, and a working copy of them."""
    return (12 if size.is_pairs else 8) * size.width * size.rows


@dataclass(frozen=True)
class Probe:
    """A kind of probe, with all that the rest of the package knows of it.

    The defaults claim nothing. A task or variant that needs more is refused before any work.
    """

    title: str
    """Completes 'Classifiers: ...' in the report."""
    fit: Callable[[FitRequest], Iterator[FittedProbe]]
    """Yields a fitted probe for each spec and each of its penalties, in any order."""
    penalties: tuple[float, ...] = (0.0,)
    """The candidates, of which dev data chooses one. A tie goes to the first."""
    penalty_grids: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Other candidates, for the task kinds whose `penalty_grid` names them."""
    comparable: bool = False
    """Whether its scores can stand beside published SentEval scores. A plugin's never can."""
    classifies: bool = True
    """Whether it can predict classes."""
    regresses: bool = False
    """Whether it can predict numbers."""
    scales_labels: bool = True
    """Whether it learns a user's numbers on SentEval's scale of 1 to 5, and not as they are."""
    gives_logits: bool = False
    """Whether the softmax of its scores is a probability that a code length can rest on."""
    scores_match_across_folds: bool = False
    """Whether the scores of different folds' probes can be ranked together as they are. If not,
    each probe's are standardised."""
    takes_mix: bool = False
    """Whether it can learn the weights of a `mix:` of layers."""
    takes_multilabel: bool = False
    """Whether `fit` solves all the labels of a multi-label task at once. If not, it is called for
    each label, with two classes."""
    takes_steps: bool = False
    """Whether it trains by minibatch steps under the protocol's `Training`, and stops early."""
    is_seeded: bool = True
    """False if a fit is the same under every seed."""
    fallback: "Probe | None" = None
    """The probe that takes over the tasks that this one cannot do. None refuses those tasks.
    Only the protocols whose manual says so have one, and a plugin's is ignored."""
    unconverged_warning: str = "stopped at the solver's iteration limit, and may score too low."
    """Completes 'N variants ...' for fits that say that they did not converge."""
    working_bytes: Callable[[ProblemSize], int] = features_in_memory
    """Estimates the memory that one fit holds beside the vectors."""
    preferred_bytes: Callable[[ProblemSize], int] | None = None
    """Estimates what it holds instead where memory allows, if that makes it faster."""
    timed_width: int | None = None
    """The most features to time it on, if a decomposition makes wide fits too slow to try."""


def by_gradient_steps(loss: Loss | None = None) -> Callable[[FitRequest], Iterator[FittedProbe]]:
    """Return a `Probe.fit` that trains as SentEval does, under its loss or under any other."""

    def fit_all(request: FitRequest) -> Iterator[FittedProbe]:
        objective = request.objective if loss is None else replace(request.objective, loss=loss)
        return train_probes(
            request.features,
            objective,
            request.specs,
            request.training,
            request.seed,
            dev_only=request.dev_only,
        )

    return fit_all


Scorer = Callable[[NDArray[np.float32]], NDArray[Any]]
"""Maps (rows, width) features to (rows, classes) scores, or to (rows,) predicted numbers."""


def one_at_a_time(
    fit: Callable[[NDArray[np.float32], NDArray[Any], int | None, float, int], Scorer],
) -> Callable[[FitRequest], Iterator[FittedProbe]]:
    """Turn a function that fits one probe on NumPy arrays into a `Probe.fit`.

    Args:
        fit: Is called as `fit(x, y, classes, penalty, seed)`, and returns a `Scorer`. `x` is
            (rows, width). `y` is (rows,), and holds class numbers, or with `classes` None the
            numbers to predict. A rare class may be missing from `y`, but needs a score too.
    """

    def fit_all(request: FitRequest) -> Iterator[FittedProbe]:
        features, objective = request.features, request.objective

        def scores(scorer: Scorer, variant: int, rows: Ints) -> NDArray[Any]:
            found = np.asarray(scorer(features.of(variant, rows).cpu().numpy()))
            shape = (len(rows), objective.classes) if objective.classes else (len(rows),)
            if found.shape != shape or np.isnan(found).any():
                raise LayerprobeError(
                    f"The probe must give scores of shape {shape} without NaN, but gave shape "
                    f"{found.shape} with {np.isnan(found).sum()} NaN. Mend it, or tell its authors."
                )
            return found

        for spec_index, spec in enumerate(request.specs):
            x = features.of(spec.variant, spec.train).cpu().numpy()
            y = objective.labels[spec.train]
            for penalty_index, penalty in enumerate(spec.penalties):
                scorer = fit(x.copy(), y.copy(), objective.classes, penalty, request.seed)
                of_rows = partial(scores, scorer, spec.variant)
                yield FittedProbe.scored_on_dev(spec_index, penalty_index, spec, objective, of_rows)

    return fit_all
