"""What extraction needs from an encoder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import Tensor, nn

from layerprobe.core.ragged import Ints, Tokenized


@dataclass(frozen=True)
class Tap:
    """Where a layer's values pass: padded on the right as (sentences, length, width), or packed
    as (tokens, width)."""

    module: nn.Module
    side: Literal["input", "output"] = "output"
    call: int = 0
    """Which call of the module, for models that use one block several times."""
    calls: int = 1
    """How many calls a whole forward pass makes."""


def block_input(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """The activations among a module's arguments."""
    return args[0] if args else kwargs.get("hidden_states")


def block_output(output: Any) -> Any:
    """The activations among a module's results."""
    return output if isinstance(output, Tensor) or output is None else output[0]


Forward = Callable[[Ints, Ints], object]
"""Runs one batch: its token ids end to end, and its sentences' lengths. Hooks take the values."""


class Network(Protocol):
    """An encoder's weights on one device."""

    device: torch.device
    taps: Mapping[str, Tap]
    padding: Literal["packed", "masked", "leaks"]
    """'packed' never pads. 'leaks' lets padding change real tokens, so it must not be padded."""
    cpu_batch_tokens: int

    def start(self, vocabulary: Sequence[str]) -> Forward:
        """Begin a body of text whose token ids index `vocabulary`."""


class Encoder(Protocol):
    """A model and its tokeniser. Weights load when first needed, so a finished job never waits."""

    label: str
    """Its name in results, with every option that is not the default."""
    identity: Mapping[str, object]
    """All that determines its values, apart from precision. It is part of the store's key."""
    word_level: bool
    """It takes words, so raw text has to be split for it."""
    stateful: bool
    """A sentence's values depend on all those before it, so their order must be kept."""

    @property
    def widths(self) -> Mapping[str, int]:
        """Each layer's width, from the input up."""

    @property
    def networks(self) -> Sequence[Network]:
        """One copy for each device."""

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Split `texts`. With `pretokenized`, spaces already separate the words."""

    def unload(self) -> None:
        """Free the weights. They load again if they are needed."""
