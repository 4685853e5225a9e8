"""Running a model whose upper blocks have no weights.

The model is built from its whole configuration, so a block that depends on its index or on the
number of blocks behaves as always. Only the matrices of the upper blocks are left unread. Each is
a placeholder: a single NaN, repeated to the matrix's shape, which takes no memory and cannot pass
for a weight.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from layerprobe.encoders.huggingface.discovery import Trace, trace
from layerprobe.encoders.huggingface.unused_weights import reads_text

_PERIOD = 65537  # a prime, so that the rows of a matrix differ
_OFFSET = 64  # between two random matrices, which keeps each aligned
_RANDOM_SCALE = 0.02


class NeedsAllBlocks(Exception):
    """The model does not run without its upper blocks. The message says how that showed."""


def block_list(model: nn.Module) -> nn.ModuleList:
    """Return the ModuleList with the most weights, apart from those that read images or audio.

    That is a guess at the list of blocks, which `UnreadBlocks.skip` checks. It may be empty.
    """

    def lists(module: nn.Module) -> Iterator[nn.ModuleList]:
        if isinstance(module, nn.ModuleList):
            yield module
        else:
            for child in filter(reads_text, module.children()):
                yield from lists(child)

    def weights(module: nn.Module) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    return max(lists(model), key=weights, default=nn.ModuleList())


def add_placeholders(model: nn.Module, device: torch.device) -> None:
    """Replace each parameter that loading left on the meta device by a placeholder on `device`."""
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            if parameter.is_meta:
                setattr(module, name, nn.Parameter(_placeholder(parameter, device), False))


def copy_to(model: nn.Module, device: torch.device) -> nn.Module:
    """Return a copy of a frozen model on `device`. Its weights go there directly."""
    copies: dict[int, Any] = {}
    for parameter in model.parameters():
        if _is_placeholder(parameter):
            values = _placeholder(parameter, device)
        else:
            values = parameter.detach().to(device, copy=True)
        copies[id(parameter)] = nn.Parameter(values, False)
    return deepcopy(model, copies).to(device)


@contextmanager
def random_placeholders(model: nn.Module) -> Iterator[None]:
    """Give the placeholders random values for a while, so that the whole model runs."""
    placeholders = list(filter(_is_placeholder, model.parameters()))
    _randomise(placeholders)
    try:
        yield
    finally:
        _clear(placeholders)


class UnreadBlocks:
    """The upper blocks of a model, which were not loaded.

    At first they have random weights, so that a forward pass shows all the model's layers. After
    `skip`, they do nothing.

    Args:
        model: A model with placeholders.
        loaded: The number of blocks, from the first, that have their weights.
    """

    def __init__(self, model: nn.Module, loaded: int) -> None:
        self._model, self._loaded = model, loaded
        self._placeholders = list(filter(_is_placeholder, model.parameters()))
        _randomise(self._placeholders)

    def other_modules(self) -> nn.Module:
        """Return a container of the model's innermost modules, without those of these blocks."""
        unread = set(block_list(self._model)[self._loaded :].modules())
        others = (module for module in self._model.modules() if module not in unread)
        return nn.ModuleList(module for module in others if not list(module.children()))

    def skip(self, traced: Trace, stack: str, ids: Tensor) -> None:
        """From now on, have each of these blocks return what the last loaded block returned.

        The model's result then depends on just the loaded blocks, and so does any check of it.
        Raises `NeedsAllBlocks` unless the sample shows that no loaded layer uses a placeholder.

        Args:
            traced: The sample's pass through all the blocks.
            stack: The name of the list of blocks that gives the layers.
            ids: (1, length) the sample.
        """
        blocks = list(block_list(self._model))
        if [tap.module for tap, _ in traced.stacks[stack].inputs] != blocks:
            raise NeedsAllBlocks("its layers do not each have a block of their own")
        if not _are_finite([traced.final]):
            raise NeedsAllBlocks("its layers are not finite with random weights")
        latest: list[object] = []
        blocks[0].register_forward_pre_hook(lambda *_: latest.clear())
        blocks[self._loaded - 1].register_forward_hook(lambda _, __, output: latest.append(output))
        for block in blocks[self._loaded :]:
            block.forward = lambda *_, **__: latest[-1]
        _clear(self._placeholders)
        again = trace(self._model, ids)
        inputs, outputs = again.stacks[stack]
        if not _are_finite([again.final, *(value for _, value in inputs + outputs)]):
            raise NeedsAllBlocks("its lower layers use weights of its upper blocks")


def _are_finite(values: Sequence[Tensor | None]) -> bool:
    return all(value is None or bool(value.isfinite().all()) for value in values)


def _placeholder(like: Tensor, device: torch.device) -> Tensor:
    return torch.full((), torch.nan, dtype=like.dtype, device=device).expand(like.shape)


def _is_placeholder(parameter: Tensor) -> bool:
    return parameter.numel() > 1 and not any(parameter.stride())


def _randomise(placeholders: Sequence[Tensor]) -> None:
    """Make the placeholders views of one random vector, which is about as large as the largest.

    They share nothing with real weights, since some models change their weights in place.
    """
    groups: defaultdict[tuple[torch.device, torch.dtype], list[Tensor]] = defaultdict(list)
    for placeholder in placeholders:
        groups[placeholder.device, placeholder.dtype].append(placeholder)
    for (device, dtype), group in groups.items():
        size = max(placeholder.numel() for placeholder in group) + _OFFSET * len(group)
        period = torch.randn(_PERIOD, generator=torch.Generator().manual_seed(0), device="cpu")
        values = (_RANDOM_SCALE * period).to(device, dtype).repeat(size // _PERIOD + 1)
        for i, placeholder in enumerate(group):
            placeholder.data = values[_OFFSET * i :][: placeholder.numel()].view(placeholder.shape)


def _clear(placeholders: Sequence[Tensor]) -> None:
    for placeholder in placeholders:
        placeholder.data = _placeholder(placeholder, placeholder.device)
