"""What a probe is trained on and how: the terms that every engine shares."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from layerprobe.core.ragged import Ints

GRADES = 5
"""The relatedness regressor predicts a distribution over the scores 1 to 5."""


@dataclass(frozen=True)
class Training:
    """The defaults are SentEval's standard settings."""

    ALWAYS_IN_KEY = (
        *("hidden", "optimizer", "batch_size", "tenacity"),
        *("epoch_size", "max_epoch", "loss", "dropout"),
    )

    hidden: int = 0
    """Sigmoid units in the hidden layer; 0 is logistic regression."""
    optimizer: str = "adam"
    """As SentEval spells it, such as 'sgd,lr=0.1'."""
    batch_size: int = 64
    tenacity: int = 5
    """Rounds without a new best that are forgiven, in all: an improvement resets nothing."""
    epoch_size: int = 4
    """Passes in a round."""
    max_epoch: int = 200
    """A round starts as long as no more passes than this are done."""
    loss: Literal["mean", "sum"] = "mean"
    dropout: float = 0.0


class FitSpec(NamedTuple):
    """One variant on one split of the examples, with a probe for each penalty."""

    variant: int
    train: Ints
    """In SentEval's order."""
    dev: Ints | None
    """None holds 5% of `train` out for stopping, where the engine needs that."""
    penalties: tuple[float, ...]

    def name(self, *settings: object) -> str:
        """Tells its fits from all others in a cell, whichever lanes they are trained beside."""
        dev = np.empty(0, np.int64) if self.dev is None else self.dev
        seal = hashlib.sha256(repr((len(self.train), *settings)).encode())
        seal.update(np.concatenate([self.train, dev]).astype("<i8").data)
        return seal.hexdigest()[:20]


class FittedProbe(NamedTuple):
    """A probe at its best round."""

    lane: int
    penalty: int
    """Its place among the lane's penalties."""
    dev_score: float
    dev_predictions: NDArray[Any]
    predict: Callable[[Ints], NDArray[Any]]
    """Its predictions for other examples."""
    parameters: tuple[Tensor, ...] = ()
    mix: NDArray[np.float64] | None = None
    """The layers' learned weights, and then gamma."""
    converged: bool = True
    """False if a solver stopped at its iteration limit."""


@dataclass(frozen=True)
class Objective:
    """Classes under cross-entropy, or with `classes` None, scores under SentEval's regressor."""

    labels: NDArray[Any]
    classes: int | None

    @property
    def outputs(self) -> int:
        return self.classes or GRADES

    def distributions(self) -> NDArray[np.float32]:
        """(examples, 5): each score shared between its two nearest grades. Grade 0 is dropped."""
        nearness = 1 - np.abs(self.labels[:, None] - np.arange(1, GRADES + 1))
        return np.asarray(nearness.clip(min=0), np.float32)

    def score(self, predictions: NDArray[Any], gold: NDArray[Any]) -> NDArray[np.float64]:
        """Accuracy or Pearson's r over the last axis. An undefined correlation counts as 0."""
        if self.classes:
            return np.asarray((predictions == gold).sum(-1) / gold.shape[-1])
        x, y = (each - each.mean(-1, keepdims=True) for each in (predictions, gold))
        with np.errstate(all="ignore"):
            return np.asarray(
                np.nan_to_num((x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1)))
            )

    def decode(self, logits: Tensor) -> NDArray[Any]:
        """(..., outputs, examples) -> the class or the expected grade of each example."""
        if self.classes:
            return logits.max(-2).indices.cpu().numpy()
        return np.asarray(np.arange(1.0, GRADES + 1) @ logits.softmax(-2).cpu().numpy())


class Engine(Protocol):
    """A grid of L lanes by K penalties in training. All its lanes are of one size."""

    parameters: list[Tensor]
    """Weight and bias of each layer, with the leading dimensions (L, K)."""

    def train_pass(self, order: Ints) -> None:
        """One step per minibatch of each lane's training examples, taken in `order`."""

    def predict_dev(self) -> NDArray[Any]:
        """(L, K, dev examples)"""

    def narrow(self, lanes: Ints, penalties: Ints) -> None:
        """Go on with these rows and columns of the grid only."""


@runtime_checkable
class ResumableEngine(Protocol):
    """A stepper that draws nothing itself, so that its tensors and its step are all there is."""

    def state(self) -> list[Tensor]:
        """The live parameters, then their means, then their squares. Each leads with (L, K)."""

    def count_from(self, steps: int) -> None:
        """Tell the optimiser that so many steps have been taken."""


def draw_linear(inputs: int, outputs: int, generator: torch.Generator) -> list[Tensor]:
    """Weight (out, in) and bias, as `nn.Linear` draws them."""
    weight, bias, bound = torch.empty(outputs, inputs), torch.empty(outputs), inputs**-0.5
    nn.init.kaiming_uniform_(weight, a=math.sqrt(5), generator=generator)
    return [weight, bias.uniform_(-bound, bound, generator=generator)]


def initial_parameters(
    width: int, hidden: int, outputs: int, generator: torch.Generator
) -> list[Tensor]:
    """Layer by layer from the input, as SentEval builds its model straight after seeding."""
    sizes = [(width, hidden), (hidden, outputs)] if hidden else [(width, outputs)]
    return [each for size in sizes for each in draw_linear(*size, generator)]
