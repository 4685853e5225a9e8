"""What extraction needs from an encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.ragged import Ints, Tokenized

Padding = Literal["packed", "masked", "leaks"]
"""'packed' never pads. 'leaks' lets padding change real tokens, so it must not be padded."""


@dataclass(frozen=True)
class Tap:
    """Where a layer's values pass: padded on the right as (sentences, length, width), packed as
    (tokens, width), or on the sentence axis as (sentences, width).

    A layer on a subset of the tokens still has a row for each token. The others are dropped.
    """

    module: nn.Module
    side: Literal["input", "output"] = "output"
    call: int = 0
    """Which call of the module, for models that use one block several times."""
    calls: int = 1
    """How many calls a whole forward pass makes."""
    length_first: bool = False
    """The module has padded values as (length, sentences, width). `Network.arrange` turns them."""


def manual_taps(layers: Iterable[str]) -> dict[str, Tap]:
    """Taps for values that no module gives: the network calls `taps[layer].module(values)`."""
    return {layer: Tap(nn.Identity()) for layer in layers}


outlets = manual_taps
"""The name that encoders written for release 0.1 import."""


def block_input(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """The activations among a module's arguments."""
    return args[0] if args else kwargs.get("hidden_states")


def block_output(output: Any) -> Any:
    """The activations among a module's results."""
    return output if isinstance(output, Tensor) or output is None else output[0]


class Batch(NamedTuple):
    """Neighbouring sentences of a body of text. In a packed batch some may have no tokens."""

    ids: Ints
    """Their token ids, end to end."""
    lengths: Ints
    """For a network with a `window`, those of the windows."""
    rows: slice
    """Their place in the text."""
    layers: Collection[str]
    """Those that are wanted. The pass is ended as soon as they have all been taken."""


Forward = Callable[[Batch], object]
"""Runs one batch. Hooks take the values."""


class Network(ABC):
    """An encoder's weights on one device."""

    device: torch.device
    taps: Mapping[str, Tap]
    padding: Padding
    cpu_batch_tokens: int
    window: int | None = None
    """If set, a longer sentence is run in pieces of this many tokens."""

    @abstractmethod
    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Begin a body of text."""

    def passes(self, lengths: Ints) -> list[Ints]:
        """Split a batch's rows, by their places, into those that may share a forward pass.

        Most networks take them all at once. A network that splits them must have only layers with
        a row for every token or for every sentence, and must not use `Batch.rows`.
        """
        return [np.arange(len(lengths))]

    def arrange(self, tap: Tap, values: Tensor, lengths: Ints) -> Tensor:
        """Bring what a tap gave for rows of these lengths into the shape that `Tap` describes."""
        return values


class Encoder(ABC):
    """A model and its tokeniser. Weights load when first needed, so a finished job never waits."""

    label: str
    """Its name in results, with every option that is not the default."""
    identity: Mapping[str, object]
    """All that determines its values, apart from precision, in JSON types. It keys the store."""
    splitter = "spaces"
    """Names how text that is not pretokenised is split into words."""
    stateful = False
    """A sentence's values depend on the others, so order and repeats must be kept."""
    lookup = False
    """Its tokens are quicker to look up again than to store, so `--keep auto` never keeps them."""
    checks_weights = False
    """Loading it may refuse its weights, or warn of them, so no store stands in for that check."""
    opening_warnings: Sequence[str] = ()
    """What a reader of its scores must know, as far as that is known before it loads."""

    def __init_subclass__(cls) -> None:
        """Accept `anatomy`, the name that encoders written for release 0.1 give `layer_spec`."""
        if "anatomy" in vars(cls):
            setattr(cls, "layer_spec", property(attrgetter("anatomy")))  # noqa: B010

    @property
    @abstractmethod
    def layer_spec(self) -> LayerSpec:
        """Its layers."""

    @property
    @abstractmethod
    def networks(self) -> Sequence[Network]:
        """One copy for each device."""

    @abstractmethod
    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Split `texts`. With `pretokenized`, spaces already separate the words."""

    def load_warnings(self) -> list[str]:
        """What a reader of its scores must know about its weights and tokeniser, in sentences.

        This may load it. The store keeps the result.
        """
        return []

    def text_key(self, rows: Sequence[str], rows_digest: str) -> str:
        """Whatever decides this text's tokens that `identity` cannot cover."""
        return ""

    def unload(self) -> None:
        """Forget every cached property, the weights among them. They load again if needed."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)
