"""How a probe is trained: SentEval's `classifier` settings, and its initial weights."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Training:
    """The defaults are SentEval's standard settings."""

    hidden: int = 0
    """Sigmoid units in the hidden layer; 0 is logistic regression."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    batch_size: int = 64
    tenacity: int = 5
    """Rounds without a new best that are forgiven, in all: an improvement resets nothing."""
    epoch_size: int = 4
    """Passes in a round."""
    max_epoch: int = 200
    """A round starts as long as no more passes than this are done."""
    loss: Literal["mean", "sum"] = "mean"


def initial_parameters(width: int, hidden: int, classes: int, seed: int) -> list[Tensor]:
    """Weight (out, in) and bias of each layer, as `nn.Linear` draws them after seeding torch."""
    generator = torch.Generator().manual_seed(seed)
    parameters = []
    for inputs, outputs in [(width, hidden), (hidden, classes)] if hidden else [(width, classes)]:
        weight, bias, bound = torch.empty(outputs, inputs), torch.empty(outputs), inputs**-0.5
        nn.init.kaiming_uniform_(weight, a=math.sqrt(5), generator=generator)
        parameters += [weight, bias.uniform_(-bound, bound, generator=generator)]
    return parameters
