"""Runs a resumable Adam training loop on one model, for the ranker and the structural probe."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from layerprobe.core.lazy import no_grad, torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.checkpoints import Arrays, Checkpoints

if TYPE_CHECKING:
    from torch import Tensor

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")
_ENTRY = "descent"  # its name in saved checkpoints


class AdamTrainer:
    """Trains parameters with Adam, pass by pass, and saves a checkpoint now and then.

    It starts where the variant's checkpoint left off, if there is one. A stopping rule must
    therefore keep all that it knows in `passes`, `failures`, `score` and `best`.
    """

    def __init__(
        self,
        parameters: list[Tensor],
        rng: np.random.RandomState,
        checkpoints: Checkpoints,
        variant: int,
    ) -> None:
        self._parameters, self._rng = parameters, rng
        self._checkpoints, self._variant = checkpoints, variant
        self.passes = self.failures = self._start = 0
        self._order: Ints = np.empty(0, np.int64)
        self.keep(-np.inf)
        self.restart(1e-3)
        if (saved := checkpoints.get(variant, _ENTRY)) is not None:
            self._restore(saved)

    def keep(self, score: float) -> None:
        """Record the present parameters as the best so far, with this score."""
        self.score = score
        self.best = [parameter.detach().clone() for parameter in self._parameters]

    def restart(self, rate: float) -> None:
        """Go on with a new optimiser, at this learning rate."""
        self.rate, self._optimizer = rate, torch.optim.Adam(self._parameters, rate)

    def train_pass(self, count: int, size: int, loss: Callable[[Ints, int], Tensor]) -> None:
        """Make one pass over `count` examples, in minibatches of `size`.

        `loss` gets this pass's order of the examples, and the position where its minibatch starts.
        """
        if not self._start:
            self._order = self._rng.permutation(count)
        while self._start < count:
            self._optimizer.zero_grad()
            with torch.enable_grad():
                loss(self._order, self._start).backward()
            self._optimizer.step()
            self._start += size
            if self._checkpoints.due():
                self._save()
        self.passes, self._start = self.passes + 1, 0

    def _save(self) -> None:
        paused = time.monotonic()
        numbers = self.passes, self.failures, self._start, self.score, self.rate
        state = self._optimizer.state
        moments = [state[parameter][name] for parameter in self._parameters for name in _ADAM_STATE]
        tensors = [tensor.detach().to("cpu", copy=True) for tensor in (*self._parameters, *moments)]
        rng_state = list(self._rng.get_state())[1:]
        entry = [*numbers, self._order, *rng_state, *tensors, *self.best]
        self._checkpoints.put(self._variant, _ENTRY, entry)
        self._checkpoints.save(paused)

    @no_grad()
    def _restore(self, saved: Arrays) -> None:
        passes, failures, start, score, rate, self._order, *rest = saved
        self.passes, self.failures, self._start = int(passes), int(failures), int(start)
        self.score = float(score)
        self.restart(float(rate))
        keys, position, has_gauss, gauss, *arrays = rest
        self._rng.set_state(("MT19937", keys, int(position), int(has_gauss), float(gauss)))
        tensors = map(torch.tensor, arrays)
        for parameter in self._parameters:
            parameter.copy_(next(tensors))
        state = {
            index: {name: next(tensors) for name in _ADAM_STATE}
            for index in range(len(self._parameters))
        }
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
        for parameter in self.best:
            parameter.copy_(next(tensors))
