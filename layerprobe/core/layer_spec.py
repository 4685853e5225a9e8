"""The description of an encoder's layers that choosing and pooling them needs, without weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

TOKENS = "tokens"
SENTENCE = "sentence"
SPANS = "span"
"""The axis of pooled vectors that have a row for each span."""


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

    def axis(self, layer: str) -> str:
        """Return what one row of a layer stands for: TOKENS, SENTENCE or a subset of the tokens."""
        return self.axes.get(layer, TOKENS)

    @property
    def main_layers(self) -> list[str]:
        """Return the layers that `all`, ranges and negative numbers refer to."""
        return list(self.stack or [name for name in self.widths if name.isdecimal()] or self.widths)
