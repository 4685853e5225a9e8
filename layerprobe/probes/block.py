"""A grid of probes that take each step together, with hand-written gradients.

Shapes: V variants, K penalties, B rows of a minibatch, D features, H hidden units, C classes.
Every parameter has the leading dimensions (V, K).
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from layerprobe.core.cuda import graphed
from layerprobe.core.kernels import adam_step
from layerprobe.probes.training import Training

_STEPS_PER_CALL = 16  # and so per CUDA graph
_SCORING_VALUES = 1 << 24


def _affine(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    """(V, K, out, B) from inputs that the penalties share, (V, in, B), or not, (V, K, in, B)."""
    merged = (1, 2) if inputs.ndim == 3 else (0, 1)
    columns = inputs if inputs.ndim == 3 else inputs.flatten(0, 1)
    result = torch.baddbmm(bias.flatten(*merged)[..., None], weight.flatten(*merged), columns)
    return result.view(*bias.shape, -1)


def _forward(parameters: Sequence[Tensor], batch: Tensor) -> tuple[Tensor, Tensor | None]:
    """(V, B, D) -> logits (V, K, C, B), and the hidden layer (V, K, H, B) if there is one."""
    first = _affine(parameters[0], parameters[1], batch.mT)
    if len(parameters) == 2:
        return first, None
    hidden = first.sigmoid_()
    return _affine(parameters[2], parameters[3], hidden), hidden


def _gather(features: Tensor, variants: Tensor, rows: Tensor) -> Tensor:
    index = variants[:, None] * features.shape[1] + rows
    return features.flatten(0, 1).index_select(0, index.flatten()).view(*index.shape, -1)


def predict(
    parameters: Sequence[Tensor], features: Tensor, variants: Tensor, rows: Tensor
) -> Tensor:
    """(V, K, rows) classes for `features[variants][:, rows]`."""
    per_row = max(parameters[1].numel(), parameters[-1].numel(), len(variants) * features.shape[2])
    pieces = rows.split(max(1, _SCORING_VALUES // per_row))
    logits = (_forward(parameters, _gather(features, variants, piece))[0] for piece in pieces)
    return torch.cat([each.max(2).indices for each in logits], 2)


class Block:
    """The probes for `features[variants]`, one for each L2 penalty, and their optimiser."""

    def __init__(
        self,
        features: Tensor,
        labels: Tensor,
        variants: Sequence[int],
        penalties: Sequence[float],
        initial: Sequence[Tensor],
        training: Training,
    ) -> None:
        device = features.device
        self._features, self._labels, self._training = features, labels, training
        self.variants = torch.tensor(variants, device=device)
        self._penalties = torch.tensor(penalties, device=device)
        grid = (len(variants), len(penalties))
        self.parameters = [each.to(device).expand(*grid, *each.shape).clone() for each in initial]
        self._means = [torch.zeros_like(each) for each in self.parameters]
        self._squares = [torch.zeros_like(each) for each in self.parameters]
        self._count = torch.zeros((), device=device)
        self._classes = torch.arange(len(initial[-1]), device=device)[:, None]
        self._graph: Callable[[Tensor], None] | None = None

    def train_pass(self, rows: Tensor) -> None:
        """One step for each minibatch of `rows`, the short last one included."""
        self._graph = self._graph or graphed(self._steps, rows.device)
        for piece in rows.split(_STEPS_PER_CALL * self._training.batch_size):
            self._graph(piece)

    def correct(self, rows: Tensor) -> Tensor:
        """(V, K) how many of `rows` each probe gets right."""
        guesses = predict(self.parameters, self._features, self.variants, rows)
        return (guesses == self._labels[rows]).sum(2)

    def narrow(self, variants: Tensor, penalties: Tensor) -> None:
        """Go on with these rows and columns of the grid only."""
        self.variants, self._penalties = self.variants[variants], self._penalties[penalties]
        for state in (self.parameters, self._means, self._squares):
            state[:] = [each[variants][:, penalties].contiguous() for each in state]
        self._graph = None

    def _steps(self, rows: Tensor) -> None:
        size = self._training.batch_size
        for batch, labels in zip(rows.split(size), self._labels[rows].split(size), strict=True):
            self._update(self._gradients(_gather(self._features, self.variants, batch), labels))

    def _gradients(self, batch: Tensor, labels: Tensor) -> list[Tensor]:
        logits, hidden = _forward(self.parameters, batch)
        error = logits.softmax(2).sub_((self._classes == labels).float())
        if self._training.loss == "mean":
            error /= len(labels)
        top = []
        if hidden is not None:
            top = [error @ hidden.mT, error.sum(3)]
            error = torch.ops.aten.sigmoid_backward(self.parameters[2].mT @ error, hidden)
        weight = torch.bmm(error.flatten(1, 2), batch).view_as(self.parameters[0])
        return [weight, error.sum(3), *top]

    def _update(self, gradients: list[Tensor]) -> None:
        # SentEval's penalty is the optimiser's weight decay: coupled, and on the biases too.
        for gradient, parameter in zip(gradients, self.parameters, strict=True):
            gradient.addcmul_(parameter, self._penalties.view(-1, *[1] * (parameter.ndim - 2)))
        if self._training.optimizer == "adam":
            self._count += 1
            adam_step(self.parameters, gradients, self._means, self._squares, self._count)
            return
        for gradient, parameter, square in zip(
            gradients, self.parameters, self._squares, strict=True
        ):
            square.mul_(0.99).addcmul_(gradient, gradient, value=1 - 0.99)
            parameter.addcdiv_(gradient, square.sqrt().add_(1e-8), value=-1e-2)
