"""Examples' features, built from sentence vectors a minibatch at a time."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from layerprobe.core.devices import CPU, free_memory
from layerprobe.core.ragged import Ints

PIECES = {"": 1, "symmetric": 2, "directed": 4}
"""Vector widths in an example's features: u; |u-v| and u*v; or u, v, u*v and |u-v|."""

_CARD_SHARE = 0.5  # of its free memory


@dataclass(frozen=True)
class Features:
    """SNLI's pair features can take 42 GB, so only vectors are held, perhaps in a memory map."""

    vectors: Tensor
    """(variants, sentences, width) in float32. Example i of a pair task is rows 2i and 2i + 1."""
    pairs: str = ""
    device: torch.device = CPU
    """Where probes train. If the vectors are not there too, minibatches stream from the host."""

    def on(self, device: torch.device) -> "Features":
        """For training on `device`, with the vectors moved there if they fit."""
        fits = self.vectors.nbytes <= _CARD_SHARE * free_memory(device)
        return replace(
            self, vectors=self.vectors.to(device) if fits else self.vectors, device=device
        )

    @property
    def width(self) -> int:
        return self.vectors.shape[2] * PIECES[self.pairs]

    def take(self, variants: Tensor, rows: Tensor) -> Tensor:
        """(L,) variants and (L, B) examples -> (L, B, width), on `device`."""
        sides = 2 if self.pairs else 1
        table = self.vectors.view(-1, sides * self.vectors.shape[2])
        index = variants[:, None] * (self.vectors.shape[1] // sides) + rows
        taken = table.index_select(0, index.flatten().to(table.device)).to(self.device)
        taken = taken.view(*index.shape, table.shape[1])
        if not self.pairs:
            return taken
        u, v = taken.chunk(2, 2)
        if self.pairs == "symmetric":
            return torch.cat([(u - v).abs(), u * v], 2)
        return torch.cat([u, v, u * v, (u - v).abs()], 2)

    def of(self, variant: int, rows: Ints) -> Tensor:
        """(examples, width) for one variant."""
        index = torch.as_tensor(rows, device=self.device)[None]
        return self.take(torch.tensor([variant], device=self.device), index)[0]
