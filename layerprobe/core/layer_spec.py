"""An encoder's layers: all that choosing and pooling them needs, with no weights loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

TOKENS, SENTENCE = "tokens", "sentence"


@dataclass(frozen=True)
class LayerSpec:
    """A store keeps a copy, so that a finished job never loads the model."""

    widths: Mapping[str, int]
    """Each layer's, from the input up."""
    axes: Mapping[str, str] = field(default_factory=dict)
    """For layers whose rows are not all the tokens: SENTENCE, or one of `Tokenized.subsets`."""
    pooling: str = "mean"
    """The encoder's own."""
    stack: Sequence[str] = ()
    """What `all` means, if not the numbered layers."""

    def axis(self, layer: str) -> str:
        """What one row of the layer stands for."""
        return self.axes.get(layer, TOKENS)

    @property
    def main_layers(self) -> list[str]:
        """Those that `all`, ranges and negative numbers count."""
        return list(self.stack or [name for name in self.widths if name.isdecimal()] or self.widths)
