"""The description of an encoder's layers that choosing and pooling them needs, without weights."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

TOKENS = "tokens"
SENTENCE = "sentence"
SPANS = "span"
"""The axis of pooled vectors that have a row for each span."""
HEADS = ".heads"
"""Ends the name of the layer that holds a block's attention heads side by side: `12.heads`."""
_MOST_HEADS_NAMED = 6


@dataclass(frozen=True)
class LayerSpec:
    """The names, widths and axes of an encoder's layers, and its default pooling.

    A store keeps a copy, so that a finished job never loads the model.
    """

    widths: Mapping[str, int]
    """The width of each layer by name, in order from the input."""
    axes: Mapping[str, str] = field(default_factory=dict)
    """The axis of each layer that has no row for every token.

    It is SENTENCE, or a key of `Tokenized.subsets`.
    """
    pooling: str = "mean"
    """The pooling that is used if the user names none."""
    stack: Sequence[str] = ()
    """The layers that `all` means, if not the numbered ones."""
    head_counts: Mapping[str, int] | None = None
    """How many heads each `N.heads` layer holds. None if heads were not looked for.

    A head, such as `12.head3`, is some columns of that layer, and so is not among `widths`.
    """
    vocabulary_layers: Sequence[str] = ()
    """The layers that are left out of `stack` because they are as wide as the vocabulary."""

    @cached_property
    def heads(self) -> dict[str, tuple[str, int]]:
        """For each attention head's name, the layer that holds it and its number there."""
        return {
            f"{layer.removesuffix(HEADS)}.head{number}": (layer, number)
            for layer, count in (self.head_counts or {}).items()
            for number in range(count)
        }

    def head_count(self, layer: str) -> int:
        """Return how many attention heads a layer holds, which is 0 unless it is an `N.heads`."""
        return (self.head_counts or {}).get(layer, 0)

    def locate(self, name: str) -> tuple[str, int | None]:
        """Return the layer that is extracted for a layer or head, and the head's number if any."""
        return self.heads.get(name, (name, None))

    def axis(self, layer: str) -> str:
        """Return what one row of a layer stands for: TOKENS, SENTENCE or a subset of the tokens."""
        return self.axes.get(layer, TOKENS)

    @property
    def main_layers(self) -> list[str]:
        """Return the layers that `all`, ranges and negative numbers refer to."""
        return list(self.stack or [name for name in self.widths if name.isdecimal()] or self.widths)


def split_layer_number(label: str) -> tuple[int | None, str]:
    """Split '6.attn' into (6, '.attn'). A combination or a named layer gives (None, '')."""
    number, dot, part = label.partition(".")
    return (int(number), dot + part) if number.isdecimal() else (None, "")


def split_head(label: str) -> tuple[int, int] | None:
    """Return (12, 3) for the label '12.head3', or None for a label that is not one head's."""
    found = re.fullmatch(r"([0-9]+)\.head([0-9]+)", label)
    return (int(found[1]), int(found[2])) if found else None


def name_few_heads(labels: Iterable[str]) -> tuple[list[str], str]:
    """Return the labels to list in a message, and words for the heads if they are too many.

    The words are empty, or such as '40 heads in layers 3 to 9'.
    """
    labels = list(labels)
    blocks = [head[0] for head in map(split_head, labels) if head]
    if len(blocks) <= _MOST_HEADS_NAMED:
        return labels, ""
    first, last = min(blocks), max(blocks)
    where = f"layer {first}" if first == last else f"layers {first} to {last}"
    return [label for label in labels if not split_head(label)], f"{len(blocks)} heads in {where}"


def list_layers(labels: Iterable[str]) -> str:
    """Join labels with commas for a message, counting the heads if they are too many to name."""
    named, heads = name_few_heads(labels)
    return ", ".join([*named, heads] if heads else named)
