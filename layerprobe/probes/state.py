"""Converts each gradient-trained probe's weights and progress to and from a checkpoint entry.

No entry depends on which other probes are trained with it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Training

if TYPE_CHECKING:
    from torch import Tensor


class BestRound(NamedTuple):
    """A probe as it was in the round with its best dev score."""

    dev_score: float
    dev_predictions: NDArray[Any]
    parameters: tuple[Tensor, ...]


class ProbeState(NamedTuple):
    """The progress of one probe's training."""

    steps: int = 0
    failures: int = 0
    best: BestRound | None = None
    state: Sequence[Tensor] = ()
    """Its share of `ResumableEngine.state`. A probe that has stopped has none."""

    @property
    def stopped(self) -> bool:
        """Whether its training is over."""
        return self.best is not None and not self.state


class ProbeStates:
    """The saved states of a grid of probes. A row is a fit spec, and a column a penalty."""

    def __init__(
        self,
        features: Features,
        specs: Sequence[FitSpec],
        training: Training,
        seed: int,
        dev_only: bool,
    ) -> None:
        self.checkpoints, self._device = features.checkpoints, features.device
        self._specs, self._dev_only = specs, dev_only
        self._names = [spec.name(training, seed, dev_only) for spec in specs]

    def _entry(self, row: int, column: int) -> tuple[int, str]:
        spec = self._specs[row]
        return spec.variant, f"{self._names[row]}-{spec.penalties[column]}"

    def read(self, row: int, column: int) -> ProbeState:
        """Return a probe's saved state, or that of one that has not begun."""
        if (saved := self.checkpoints.get(*self._entry(row, column))) is None:
            return ProbeState()
        steps, failures, size = saved[0].tolist()
        state, best = [torch.from_numpy(array) for array in saved[1 : 1 + size]], None
        if rest := saved[1 + size :]:
            parameters = tuple(torch.tensor(array, device=self._device) for array in rest[2:])
            best = BestRound(float(rest[0]), rest[1], parameters)
        return ProbeState(steps, failures, best, state)

    def write(self, row: int, column: int, progress: ProbeState) -> None:
        """Keep a probe's state for the next save."""
        steps, failures, best, state = progress
        entry: list[Any] = [np.array([steps, failures, len(state)]), *state]
        if best:
            entry += [best.dev_score, best.dev_predictions, *best.parameters]
        self.checkpoints.put(*self._entry(row, column), entry)

    def finish(self, row: int, column: int, best: BestRound) -> BestRound:
        """Record that a probe has stopped, and return it with only what is kept of it."""
        # A copy is aligned in memory as one that is read back will be, and so rounds alike.
        kept = () if self._dev_only else tuple(tensor.clone() for tensor in best.parameters)
        best = best._replace(parameters=kept)
        self.write(row, column, ProbeState(best=best))
        return best
