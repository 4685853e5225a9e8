"""Builds a probe's minibatches from vectors, with features such as |u - v| for pairs of texts."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from layerprobe.core.devices import cpu, free_memory
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.checkpoints import Checkpoints

if TYPE_CHECKING:
    from torch import Tensor

PIECES = {"": 1, "symmetric": 2, "directed": 4}
"""Vector widths in an example's features: u; |u-v| and u*v; or u, v, u*v and |u-v|."""

_GPU_SHARE = 0.5  # of its free memory


def pair_features(sides: Tensor, pairs: str) -> Tensor:
    """Map (..., sides * width) vectors to (..., PIECES[pairs] * width) features."""
    if not pairs:
        return sides
    u, v = sides.chunk(2, -1)
    if pairs == "symmetric":
        return torch.cat([(u - v).abs(), u * v], -1)
    return torch.cat([u, v, u * v, (u - v).abs()], -1)


@dataclass(frozen=True)
class Features:
    """The vectors of some variants on one task, from which probes take their features.

    SNLI's pair features can take 42 GB, so only vectors are held, perhaps in a memory map.
    """

    vectors: Tensor
    """(variants, sentences, width) in float32. Example i of a pair task is rows 2i and 2i + 1."""
    pairs: str = ""
    device: torch.device = field(default_factory=cpu)
    """Where probes train. If the vectors are not there too, minibatches stream from the host."""
    mixed: int = 0
    """If not 0, each vector is this many layers side by side, which the probe learns to mix."""
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    """Where the probes on each variant keep their progress."""
    siblings: int = 0
    """If not 0, how many variants the sweep has on this task, here or not, finished or not."""

    def on(self, device: torch.device) -> Features:
        """Return the features for training on `device`. The vectors move there if they fit."""
        fits = self.vectors.nbytes <= _GPU_SHARE * free_memory(device)
        return replace(
            self, vectors=self.vectors.to(device) if fits else self.vectors, device=device
        )

    @property
    def sides(self) -> int:
        """The number of sentences in an example."""
        return 2 if self.pairs else 1

    @property
    def width(self) -> int:
        """The number of features that the probe sees for one example."""
        return self.vectors.shape[2] // (self.mixed or 1) * PIECES[self.pairs]

    def vectors_of(self, variants: Tensor, rows: Tensor) -> Tensor:
        """Return (L, B, sides * width) on `device`, for (L,) variants and (L, B) examples."""
        table = self.vectors.view(-1, self.sides * self.vectors.shape[2])
        index = variants[:, None] * (self.vectors.shape[1] // self.sides) + rows
        taken = table.index_select(0, index.flatten().to(table.device)).to(self.device)
        return taken.view(*index.shape, table.shape[1])

    def take(self, variants: Tensor, rows: Tensor) -> Tensor:
        """Return (L, B, width) features for (L,) variants and (L, B) examples, without a mix."""
        return pair_features(self.vectors_of(variants, rows), self.pairs)

    def of(self, variant: int, rows: Ints) -> Tensor:
        """Return one variant's (examples, width) features."""
        index = torch.as_tensor(rows, device=self.device)[None]
        return self.take(torch.tensor([variant], device=self.device), index)[0]
