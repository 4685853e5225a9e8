"""Defines the data types of fitting: optimiser settings, row indices, labels and the result."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.weights import ProbeWeights

if TYPE_CHECKING:
    from torch import Tensor

GRADES = 5
"""The relatedness regressor predicts a distribution over the scores 1 to 5."""

Loss = Callable[["Tensor", "Tensor"], "Tensor"]
"""Maps (examples, outputs) logits and (examples,) labels to each example's loss."""


@dataclass(frozen=True)
class Training:
    """The settings of training by gradient steps. The defaults are SentEval's standard ones."""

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
    """The variant and rows to fit probes on, one probe for each penalty."""

    variant: int
    train: Ints
    """The training examples, in SentEval's order."""
    dev: Ints | None
    """None holds 5% of `train` out for stopping, where the engine needs that."""
    penalties: tuple[float, ...]

    def name(self, *settings: object) -> str:
        """Return a name for checkpoints that depends only on the rows and on `settings`."""
        dev = np.empty(0, np.int64) if self.dev is None else self.dev
        checksum = hashlib.sha256(repr((len(self.train), *settings)).encode())
        checksum.update(np.concatenate([self.train, dev]).astype("<i8").data)
        return checksum.hexdigest()[:20]


class FittedProbe(NamedTuple):
    """One fitted probe, with its results on the dev rows."""

    spec_index: int
    """Its `FitSpec`'s position among those that were asked for."""
    penalty_index: int
    """Its penalty's position in that spec."""
    dev_score: float
    dev_predictions: NDArray[Any]
    scores: Callable[[Ints], NDArray[Any]]
    """Maps example numbers to (examples, classes) scores, or to (examples,) predicted numbers."""
    weights: ProbeWeights | None = None
    """What gives those scores. A probe without them cannot be saved."""
    mix: NDArray[np.float64] | None = None
    """The layers' learned weights, and then gamma."""
    converged: bool = True
    """False if a solver stopped at its iteration limit."""
    dev_loss: float | None = None
    """Its mean loss on the dev rows. If given, this chooses the penalty, and not `dev_score`."""

    @classmethod
    def scored_on_dev(
        cls,
        spec_index: int,
        penalty_index: int,
        spec: FitSpec,
        objective: Objective,
        scores: Callable[[Ints], NDArray[Any]],
    ) -> FittedProbe:
        """Return the probe that gives these `scores`, with its results on any dev rows."""
        if spec.dev is None:
            return cls(spec_index, penalty_index, np.nan, np.empty(0), scores)
        predictions = labels_from(scores(spec.dev))
        dev_score = float(objective.score(predictions, objective.labels[spec.dev]))
        return cls(spec_index, penalty_index, dev_score, predictions, scores)

    def predict(self, rows: Ints) -> NDArray[Any]:
        """Return the (examples,) classes or numbers that it predicts for these examples."""
        return labels_from(self.scores(rows))


def labels_from(scores: NDArray[Any]) -> NDArray[Any]:
    """Return the class with each row's highest score. Predicted numbers stay as they are."""
    return np.asarray(scores.argmax(1)) if scores.ndim == 2 else scores


@dataclass(frozen=True)
class Objective:
    """The labels that probes learn to predict, and the loss under which they do."""

    labels: NDArray[Any]
    classes: int | None
    """The number of classes, or None if the labels are numbers."""
    loss: Loss | None = None
    """None is SentEval's: cross-entropy, or for numbers the squared error to `distributions`.
    Any other loss trains on the autograd engine, so it needs no hand-written gradient."""

    @property
    def is_multilabel(self) -> bool:
        """Whether `labels` is (examples, classes) booleans, and not one value for each example."""
        return self.labels.ndim == 2

    @property
    def outputs(self) -> int:
        """The number of logits for each example."""
        return self.classes or GRADES

    def distributions(self) -> NDArray[np.float32]:
        """Return (examples, 5) targets, which share each number between its two nearest grades.

        The share of grade 0 is dropped.
        """
        nearness = 1 - np.abs(self.labels[:, None] - np.arange(1, GRADES + 1))
        return np.asarray(nearness.clip(min=0), np.float32)

    def score(self, predictions: NDArray[Any], gold: NDArray[Any]) -> NDArray[np.float64]:
        """Return accuracy or Pearson's r over the last axis. An undefined r counts as 0."""
        if self.classes:
            return np.asarray((predictions == gold).sum(-1) / gold.shape[-1])
        x, y = (side - side.mean(-1, keepdims=True) for side in (predictions, gold))
        with np.errstate(all="ignore"):
            return np.asarray(
                np.nan_to_num((x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum(-1)))
            )

    def decode(self, logits: Tensor) -> NDArray[Any]:
        """Return each example's class or expected grade, from (..., outputs, examples) logits."""
        if self.classes:
            return logits.max(-2).indices.cpu().numpy()
        return np.asarray(np.arange(1.0, GRADES + 1) @ logits.softmax(-2).cpu().numpy())


class Engine(Protocol):
    """Trains a grid of probes: L fit specs with equally many rows, by K penalties."""

    @property
    def parameters(self) -> list[Tensor]:
        """Weight and bias of each layer, with the leading dimensions (L, K)."""

    def train_pass(self, order: Ints) -> None:
        """Take one step for each minibatch of each spec's training examples, in `order`."""

    def predict_dev(self) -> NDArray[Any]:
        """Return the predictions for the dev rows, as (L, K, examples)."""

    def narrow(self, specs: Ints, penalties: Ints) -> None:
        """Go on with these rows and columns of the grid only."""


@runtime_checkable
class ResumableEngine(Protocol):
    """An engine that draws no random numbers, so its tensors and step count are its whole state."""

    def state(self) -> list[Tensor]:
        """Return the parameters, their means and their squares, each leading with (L, K).

        Further training may change these tensors.
        """

    def load_state(self, state: Sequence[Tensor]) -> None:
        """Go on from tensors like those of `state`."""

    def count_from(self, steps: int) -> None:
        """Tell the optimiser that so many steps have been taken."""


def draw_linear(inputs: int, outputs: int, generator: torch.Generator) -> list[Tensor]:
    """Return a weight (outputs, inputs) and a bias (outputs,), drawn as `nn.Linear` draws them."""
    weight, bias, bound = torch.empty(outputs, inputs), torch.empty(outputs), inputs**-0.5
    torch.nn.init.kaiming_uniform_(weight, a=math.sqrt(5), generator=generator)
    return [weight, bias.uniform_(-bound, bound, generator=generator)]


def initial_parameters(
    width: int, hidden: int, outputs: int, generator: torch.Generator
) -> list[Tensor]:
    """Return each layer's weight and bias, drawn in the order in which SentEval draws them."""
    sizes = [(width, hidden), (hidden, outputs)] if hidden else [(width, outputs)]
    return [tensor for size in sizes for tensor in draw_linear(*size, generator)]
