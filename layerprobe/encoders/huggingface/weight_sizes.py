"""The memory that a model's weights take, for any number of its blocks and at any precision."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import is_zipfile

import torch
from torch import nn
from transformers.modeling_utils import load_state_dict
from transformers.pytorch_utils import Conv1D

from layerprobe.encoders.huggingface.unread_blocks import block_list

_Form = tuple[torch.Size, torch.dtype]


class _Weight(NamedTuple):
    """One parameter of a model."""

    name: str
    shape: torch.Size
    block: int | None
    """The first block that needs it, from 1; 0 outside the blocks; None in a decoder's."""
    is_linear: bool


@dataclass(frozen=True)
class WeightSizes:
    """The shapes of a model's weights, and those of the tensors in its checkpoint.

    The methods take the number of `blocks` to load, and give bytes. These are estimates: the few
    weights that transformers keeps in float32 count at `precision` too.
    """

    blocks: int
    """The number of blocks in the model."""
    weights: Sequence[_Weight]
    stored: Collection[_Form]
    """The shapes and types of the tensors that can be mapped from the checkpoint's files."""

    @classmethod
    def of(cls, whole: Any, encoder: nn.Module, files: Sequence[str]) -> Self:
        """Measure a model that may be on the meta device. Of `files`, only the headers are read.

        `encoder` is the part of `whole` that is run, or all of it.
        """
        blocks, in_encoder = block_list(encoder), set(encoder.modules())
        numbers: dict[nn.Module, int | None] = {}
        for stack in whole.modules():
            if isinstance(stack, nn.ModuleList):
                numbers |= dict.fromkeys(set(stack.modules()) - in_encoder)
        for number, block in reversed(list(enumerate(blocks, 1))):
            numbers |= dict.fromkeys(block.modules(), number)
        tied = getattr(whole, "all_tied_weights_keys", {})
        weights = []
        for name, parameter in whole.named_parameters():
            if name not in tied and parameter.is_floating_point():
                module = whole.get_submodule(name.rpartition(".")[0])
                is_linear = type(module) in (nn.Linear, Conv1D) and module in in_encoder
                weights.append(_Weight(name, parameter.shape, numbers.get(module, 0), is_linear))
        return cls(len(blocks), weights, set(_mappable(files)))

    def unread(self, blocks: int) -> list[str]:
        """Return the names of the weights that need not be read."""
        return [weight.name for weight in self.weights if not _is_read(weight, blocks)]

    def whole(self, precision: torch.dtype) -> int:
        """Return the size of all the weights, a decoder's included."""
        return precision.itemsize * sum(weight.shape.numel() for weight in self.weights)

    def total(self, blocks: int, precision: torch.dtype) -> int:
        """Return the size of the weights that are read, and of the others' random values."""
        unread = (weight for weight in self.weights if not _is_read(weight, blocks))
        random = max((weight.shape.numel() for weight in unread), default=0)
        return precision.itemsize * (random + sum(w.shape.numel() for w in self._read(blocks)))

    def mapped(self, blocks: int, precision: torch.dtype) -> int:
        """Return how much of `total` a CPU can use as it lies in the files, without a copy.

        A weight that is converted on loading, as experts are stacked, has no tensor of its shape.
        """
        shapes = (weight.shape for weight in self._read(blocks))
        return precision.itemsize * sum(s.numel() for s in shapes if (s, precision) in self.stored)

    def linear(self, blocks: int, precision: torch.dtype) -> int:
        """Return how much of `total` is in linear layers."""
        linear = (weight for weight in self._read(blocks) if weight.is_linear)
        return precision.itemsize * sum(weight.shape.numel() for weight in linear)

    def _read(self, blocks: int) -> Iterator[_Weight]:
        return (weight for weight in self.weights if _is_read(weight, blocks))


def _is_read(weight: _Weight, blocks: int) -> bool:
    """Vectors, such as biases and norms, are small enough to be read for every block."""
    is_matrix = len(weight.shape) > 1 and weight.shape.numel() > 1
    return not is_matrix or (weight.block is not None and weight.block <= blocks)


def _mappable(files: Sequence[str]) -> Iterator[_Form]:
    for file in files:
        if Path(file).suffix == ".safetensors" or is_zipfile(file):  # not torch's old format
            for tensor in load_state_dict(file, map_location="meta").values():
                if isinstance(tensor, torch.Tensor):
                    yield tensor.shape, tensor.dtype
