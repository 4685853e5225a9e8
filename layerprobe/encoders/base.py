"""The interface between extraction and an encoder: `Encoder`, `Network`, `Tap` and `Batch`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from layerprobe.core.conversations import Conversation
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.prefix_tree import PrefixTree
from layerprobe.core.ragged import Ints, Tokenized
from layerprobe.encoders.words import with_word_offsets

if TYPE_CHECKING:
    from torch import Tensor

Padding = Literal["packed", "masked", "leaks"]
"""How a network treats padding.

'packed' takes sentences end to end, and never pads. 'masked' pads without effect on real tokens.
'leaks' lets padding change real tokens, so its batches must not be padded.
"""

PROMPTS = ("query", "document")
"""The kinds of text that may have a prompt of their own."""


class ModelTooLarge(LayerprobeError):
    """The error for weights that would not fit the memory. None of them has been read."""


@dataclass(frozen=True)
class Tap:
    """A hook point: the module whose input or output is one layer's values.

    The values are padded on the right as (sentences, length, width), packed as (tokens, width), or
    one vector for each sentence, as (sentences, width). A layer on a subset of the tokens still has
    a row for each token. The others are dropped.
    """

    module: torch.nn.Module
    side: Literal["input", "output"] = "output"
    call: int = 0
    """Which call of the module, for models that use one block several times."""
    calls: int = 1
    """How many calls a whole forward pass makes."""
    length_first: bool = False
    """The module has padded values as (length, sentences, width). `Network.arrange` turns them."""


def manual_taps(layers: Iterable[str]) -> dict[str, Tap]:
    """Return a tap for each of `layers`, for values that are no module's input or output.

    The network passes those values on itself, by calling `taps[layer].module(values)`.
    """
    return {layer: Tap(torch.nn.Identity()) for layer in layers}


outlets = manual_taps
"""The name that encoders written for release 0.1 import."""


def block_input(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Return the hidden states among a module's arguments, or None if there are none."""
    return args[0] if args else kwargs.get("hidden_states")


def block_output(output: Any) -> Any:
    """Return the hidden states from a module's result: the result itself, or its first item."""
    return output if isinstance(output, torch.Tensor) or output is None else output[0]


class Batch(NamedTuple):
    """Consecutive sentences of a text, to be run together.

    In a packed batch some may have no tokens.
    """

    ids: Ints
    """(tokens,) the token ids of all the sentences, end to end."""
    lengths: Ints
    """(sentences,) the tokens in each. For a network with a `window`, those of the windows."""
    rows: slice
    """The sentences' positions in the text that was given to `Network.start`."""
    layers: Collection[str]
    """The layers that are wanted. The pass is ended as soon as hooks have read them all."""


Forward = Callable[[Batch], object]
"""A function that runs one batch. Its result is ignored: hooks on the taps read the values."""


class TreeLimits(NamedTuple):
    """The largest prefix trees in which a network gives each row the values that it has alone."""

    row_tokens: int
    """The most tokens in one row: a sentence, or a window of one."""
    nodes: int


class Network(ABC):
    """An encoder's weights on one device, with the forward pass that uses them."""

    device: torch.device
    taps: Mapping[str, Tap]
    """The hook point of each layer, by the layer's name."""
    padding: Padding
    cpu_batch_tokens: int
    """The size of a batch on a CPU, in tokens."""
    window: int | None = None
    """If set, a longer sentence is run in pieces of this many tokens."""
    tree_limits: TreeLimits | None = None
    """If set, batches whose sentences begin alike go to `run_tree`."""

    @abstractmethod
    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Prepare to encode `text`, and return the function that runs each of its batches."""

    def passes(self, lengths: Ints) -> list[Ints]:
        """Split a batch into groups that may share a forward pass; return each one's row indices.

        Most networks take them all at once. A network that splits them must have only layers with a
        row for every token or for every sentence, and must not use `Batch.rows`.
        """
        return [np.arange(len(lengths))]

    def run_tree(self, tree: PrefixTree, layers: Collection[str]) -> None:
        """Run a batch as one row of the tree's nodes, so that shared prefixes are computed once.

        A tap gives a vector for each node, or for each sentence. `layers` is as in `Batch`.
        """
        raise NotImplementedError

    def arrange(self, tap: Tap, values: Tensor, lengths: Ints) -> Tensor:
        """Return a tap's values, for rows of these lengths, in a shape that `Tap` describes."""
        return values


class Encoder(ABC):
    """A text model and its tokeniser, as extraction uses them.

    The weights load when first needed, so a finished job never waits for them.
    """

    label: str
    """Its name in results, with every option that is not the default."""
    given_name = ""
    """What the user calls it with `@name=`, for display only. `open_encoder` sets it."""
    identity: Mapping[str, object]
    """All that determines its values, apart from precision, in JSON types. It keys the store."""
    splitter = "spaces"
    """The name of the rule that splits text into words, unless it is pretokenised."""
    stateful = False
    """Whether a sentence's values depend on the others, so that order and repeats must be kept."""
    lookup = False
    """Whether token vectors are quicker to look up than to store. `--keep auto` then keeps none."""
    reads_text = True
    """Whether its input is text. If not, it is given each example's row number in place of text."""
    checks_weights = False
    """Whether loading may refuse the weights or warn of them. A store cannot replace that check."""
    loads_on_opening = False
    """Whether opening it loads the weights, so that a store's list of its layers saves nothing."""
    opening_warnings: Sequence[str] = ()
    """Warnings for a reader of its scores that are known before the weights load."""

    def __init_subclass__(cls) -> None:
        """Accept `anatomy`, the name that encoders written for release 0.1 give `layer_spec`."""
        if "anatomy" in vars(cls):
            setattr(cls, "layer_spec", property(attrgetter("anatomy")))  # noqa: B010

    @property
    @abstractmethod
    def layer_spec(self) -> LayerSpec:
        """The names, widths and axes of its layers."""

    @property
    @abstractmethod
    def networks(self) -> Sequence[Network]:
        """One loaded network for each device."""

    @abstractmethod
    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Split `texts` into tokens and words. With `pretokenized`, spaces separate the words."""

    def tokenize_with_offsets(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Tokenise `texts`, and add each token's `characters` if possible, as spans need them.

        By default that is possible where each token is a whole word.
        """
        return with_word_offsets(self.tokenize(texts, pretokenized), texts)

    def tokenize_chats(self, conversations: Sequence[Conversation]) -> Tokenized:
        """Tokenise `conversations`, with `turn`, `roles` and `characters`, if it has a template."""
        raise LayerprobeError(
            f"{self.label} has no chat template, so it cannot read conversations. Use a Hugging "
            "Face chat model, or write each conversation out in a text column."
        )

    def chat_key(self) -> str:
        """Return a key for whatever decides a conversation's tokens that `identity` lacks."""
        return ""

    def prompt_key(self, prompt: str) -> str:
        """Return a key for how it reads a 'query' or a 'document', or '' if as any other text."""
        return ""

    def tokenize_with_prompt(self, texts: Sequence[str], prompt: str) -> Tokenized:
        """Tokenise `texts` as a 'query' or a 'document'. Called only if that has a `prompt_key`."""
        raise NotImplementedError

    def prompt_warnings(self, prompt: str) -> list[str]:
        """Return what a reader of its scores must know of a prompt. This loads nothing."""
        return []

    def require_layers(  # noqa: B027 (most encoders have nothing to leave out)
        self, layers: Collection[str] | None, memory: int | None = None
    ) -> None:
        """Say which layers will be read next, or None for all. This loads nothing.

        Until the next call or `unload`, `networks` may lack the taps of other layers, and their
        weights. Without a call it has them all. `memory` is the cap of `--memory`, in bytes.
        """

    def load_warnings(self) -> list[str]:
        """Return what a reader of its scores must know about its weights and tokeniser.

        Each warning is a whole sentence. This may load the weights. The store keeps the result.
        """
        return []

    def text_key(self, rows: Sequence[str], rows_digest: str) -> str:
        """Return a key for whatever decides the tokens of `rows` that `identity` cannot cover."""
        return ""

    def unload(self) -> None:
        """Forget every cached property, the weights among them. They load again if needed."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)
