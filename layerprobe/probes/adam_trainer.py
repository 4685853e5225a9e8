"""Adam on one model, pass by pass, in a form that can be saved after any step."""

import time
from collections.abc import Callable
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from layerprobe.core.ragged import Ints
from layerprobe.probes.checkpoints import Arrays, Checkpoints

_ADAM = ("step", "exp_avg", "exp_avg_sq")


class AdamTrainer:
    """It starts where the variant's checkpoint left off, if there is one.

    A stopping rule must keep all that it knows in `passes`, `failures`, `score` and `best`.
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
        if (saved := checkpoints.get(variant, "descent")) is not None:
            self._restore(saved)

    def keep(self, score: float) -> None:
        """Take the model as it stands for the best so far."""
        self.score, self.best = score, [each.detach().clone() for each in self._parameters]

    def restart(self, rate: float) -> None:
        """Go on with a new Adam."""
        self.rate, self._optimizer = rate, torch.optim.Adam(self._parameters, rate)

    def train_pass(self, count: int, size: int, loss: Callable[[Ints, int], Tensor]) -> None:
        """`loss` gets this pass's order of the `count` examples, and where its minibatch starts."""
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
        adam = [self._optimizer.state[each][name] for each in self._parameters for name in _ADAM]
        tensors = [each.detach().to("cpu", copy=True) for each in (*self._parameters, *adam)]
        draws = list(self._rng.get_state())[1:]
        entry = [*numbers, self._order, *draws, *tensors, *self.best]
        self._checkpoints.put(self._variant, "descent", entry)
        self._checkpoints.save(paused)

    @torch.no_grad()
    def _restore(self, saved: Arrays) -> None:
        self.passes, self.failures, self._start = map(int, saved[:3])
        self.score, self._order = float(saved[3]), saved[5]
        self.restart(float(saved[4]))
        self._rng.set_state(("MT19937", saved[6], int(saved[7]), int(saved[8]), float(saved[9])))
        tensors = map(torch.tensor, saved[10:])
        for each in self._parameters:
            each.copy_(next(tensors))
        state = {
            i: dict(zip(_ADAM, islice(tensors, 3), strict=True)) for i in range(len(self.best))
        }
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
        for each in self.best:
            each.copy_(next(tensors))
