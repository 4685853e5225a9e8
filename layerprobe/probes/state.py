"""What is kept of each probe in a grid. No entry depends on which others share the grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerprobe.probes.features import Features
from layerprobe.probes.training import FitSpec, Training


class BestRound(NamedTuple):
    """A probe at its best round."""

    dev_score: float
    dev_predictions: NDArray[Any]
    parameters: tuple[Tensor, ...]


class ProbeState(NamedTuple):
    """How far a probe has come."""

    steps: int = 0
    failures: int = 0
    best: BestRound | None = None
    state: Sequence[Tensor] = ()
    """Its share of `Resumable.state`. A probe that has stopped has none."""

    @property
    def stopped(self) -> bool:
        return self.best is not None and not self.state


class ProbeStates:
    """The standings of these lanes' probes, by row and column, in the features' checkpoints."""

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
        if (saved := self.checkpoints.get(*self._entry(row, column))) is None:
            return ProbeState()
        steps, failures, size = saved[0].tolist()
        state, best = [torch.from_numpy(each) for each in saved[1 : 1 + size]], None
        if rest := saved[1 + size :]:
            parameters = tuple(torch.tensor(each, device=self._device) for each in rest[2:])
            best = BestRound(float(rest[0]), rest[1], parameters)
        return ProbeState(steps, failures, best, state)

    def write(self, row: int, column: int, progress: ProbeState) -> None:
        steps, failures, best, state = progress
        entry: list[Any] = [np.array([steps, failures, len(state)]), *state]
        entry += [best.dev_score, best.dev_predictions, *best.parameters] if best else []
        self.checkpoints.put(*self._entry(row, column), entry)

    def finish(self, row: int, column: int, best: BestRound) -> BestRound:
        """A copy is aligned in memory as one that is read back will be, and so rounds alike."""
        kept = () if self._dev_only else tuple(each.clone() for each in best.parameters)
        best = best._replace(parameters=kept)
        self.write(row, column, ProbeState(best=best))
        return best
