"""Minimises a grid of convex functions in lockstep, by preconditioned L-BFGS."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from layerprobe.core.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor


HISTORY = 10
"""How many earlier steps shape the next one."""
MAX_ITERATIONS = 2000
_RELATIVE_TOLERANCE, _LEAST_TOLERANCE, _MOST_TOLERANCE = 3e-5, 1e-10, 1e-5
_ROUNDING = 1e-6  # how far float32 may misjudge a value of about 1


class Evaluation(NamedTuple):
    """The state of (L, K) functions, each at its own (outputs, width) point."""

    value: Tensor
    """(L, K, 1, 1)."""
    gradient: Tensor
    """(L, K, outputs, width)."""
    curvature: Tensor
    """A positive estimate of the Hessian's diagonal, of the gradient's shape."""


class _Step(NamedTuple):
    """An earlier step, the change in the gradient over it, and 1 over their inner product."""

    step: Tensor
    change: Tensor
    inverse: Tensor


def minimise(
    evaluate: Callable[[Tensor, Tensor], Evaluation], start: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the (L, K, outputs, width) minima, and (L, K) whether each one has converged.

    A function has converged when the decrease still to be expected is under 1e-5, and under 3e-5
    of its value. Each has its own history and step size, and stops moving once it has converged, so
    the others affect it only through rounding. If there are several outputs, the steps sum to zero
    over them: adding the same to every class's logit changes no probability.

    Args:
        evaluate: Gets (L, k, outputs, width) points, and which (k,) of the K columns they are.
            A column is left out once all its functions have converged.
        start: The first points.
    """
    minima, converged = start.clone(), start.new_zeros(start.shape[:2], dtype=torch.bool)
    columns = torch.arange(start.shape[1], device=start.device)
    point, here = start, evaluate(start, columns)
    size, done = torch.ones_like(here.value), torch.zeros_like(here.value, dtype=torch.bool)
    history: deque[_Step] = deque(maxlen=HISTORY)
    for _ in range(MAX_ITERATIONS):
        direction = _direction(here, history)
        # Either estimate alone can be far too low: the history's if it is short or noisy.
        expected = torch.maximum(
            -_dot(here.gradient, direction), _dot(here.gradient, here.gradient / here.curvature)
        )
        tolerance = (_RELATIVE_TOLERANCE * here.value).clamp(_LEAST_TOLERANCE, _MOST_TOLERANCE)
        done = done | (expected <= tolerance)
        finished = done.all(0).flatten()
        if finished.any():
            minima[:, columns], converged[:, columns] = point, done[:, :, 0, 0]
            if finished.all():
                return minima, converged
            kept = (~finished).nonzero().flatten()
            columns = columns[kept]
            point, direction, size, done = (x[:, kept] for x in (point, direction, size, done))
            here = Evaluation(*(x[:, kept] for x in here))
            history = deque((_Step(*(x[:, kept] for x in old)) for old in history), HISTORY)

        step = direction.mul_(size * ~done)
        trial = point + step
        there = evaluate(trial, columns)
        change = there.gradient - here.gradient
        slope, bend = _dot(here.gradient, step), _dot(change, step)
        # Near the minimum rounding hides a decrease in the value, but the slopes still show it.
        rise = there.value - here.value
        is_level = rise <= _ROUNDING * (1 + here.value)
        accepted = (rise <= 1e-4 * slope) | (is_level & (bend <= -1.8 * slope))
        # The functions are convex, so even a step that went too far measures their curvature.
        history.append(_Step(step, change, torch.where(bend > 1e-30, 1 / bend, 0)))
        size = torch.where(accepted, 1, size / 2)
        if accepted.all():
            point, here = trial, there
        else:
            point = torch.where(accepted, trial, point)
            pairs = zip(there, here, strict=True)
            here = Evaluation(*(torch.where(accepted, new, old) for new, old in pairs))
    minima[:, columns], converged[:, columns] = point, done[:, :, 0, 0]
    return minima, converged


def _direction(here: Evaluation, history: deque[_Step]) -> Tensor:
    """Return the quasi-Newton direction, by the two-loop recursion over the diagonal estimate."""
    direction, shares = -here.gradient, []
    for old in reversed(history):
        shares.append(old.inverse * _dot(old.step, direction))
        direction.addcmul_(old.change, shares[-1], value=-1)
    direction /= here.curvature
    if direction.shape[2] > 1:
        direction -= direction.mean(2, keepdim=True)
    if history:
        last = history[-1]
        stiffness = last.inverse * _dot(last.change, last.change / here.curvature)
        direction /= torch.where(stiffness > 0, stiffness, 1)
    for old, share in zip(history, reversed(shares), strict=True):
        direction.addcmul_(old.step, share - old.inverse * _dot(old.change, direction))
    return direction


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((2, 3), keepdim=True)
