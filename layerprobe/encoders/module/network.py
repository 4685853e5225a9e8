"""Running any torch module, and finding the submodules that give token or sentence vectors."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerprobe.core.cuda import exact_cudnn, to_device
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.ragged import Ints, Tokenized
from layerprobe.encoders.base import Batch, Forward, Network, Padding, Tap, manual_taps

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_FAILURES = (TypeError, ValueError, LookupError, RuntimeError, AssertionError, AttributeError)
_SHAPES = ((3, 7), (2, 5))  # of the samples: sentences and tokens


def _first_tensor(output: Any) -> Tensor | None:
    """Return the first item of a nested result if it is a float tensor, or else None."""
    while isinstance(output, tuple | list | Mapping) and len(output):
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output if isinstance(output, Tensor) and output.is_floating_point() else None


def _axis_order(values: Sequence[Tensor]) -> list[int] | None:
    """Return the permutation that makes a layer (sentences, tokens, width) or (sentences, width).

    `values` are the layer's outputs for the two `_SHAPES`. The result is None if neither form fits.
    """
    sizes = list(zip(*(output.shape for output in values), strict=False))
    wanted = list(zip(*_SHAPES, strict=True))[: len(sizes) - 1]
    constant = [i for i, (first, second) in enumerate(sizes) if first == second]
    if len(sizes) in (2, 3) and len(constant) == 1 and all(pair in sizes for pair in wanted):
        return [*map(sizes.index, wanted), *constant]
    return None


def _main_layers(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """Yield the names of a module's children, with each list of blocks replaced by its blocks."""
    for name, child in module.named_children():
        if isinstance(child, _CONTAINERS):
            yield from (f"{prefix}{name}.{block}" for block, _ in child.named_children())
        elif any(isinstance(inner, nn.ModuleList) for inner in child.children()):
            yield from _main_layers(child, f"{prefix}{name}.")
        else:
            yield prefix + name


def _vocabulary_layers(module: nn.Module, widths: Mapping[str, int]) -> list[str]:
    """Return the last layers of `widths` that score every token, as a language model's head does.

    Such a layer is as wide as the table of tokens is long. That is taken to be the longest table,
    unless a config gives its size. A width that the model also embeds in does not count.
    """
    tables = [table for table in module.modules() if isinstance(table, nn.Embedding)]
    lengths = sorted(table.num_embeddings for table in tables)
    if stated := getattr(getattr(module, "config", None), "vocab_size", None):
        lengths = [stated]
    sizes = set(lengths[-1:]) - {table.embedding_dim for table in tables}
    after_first = list(widths)[1:]
    return list(takewhile(lambda layer: widths[layer] in sizes, reversed(after_first)))[::-1]


class ModuleNetwork(Network):
    """A copy of a user's module on one device, with a tap for each submodule that is a layer.

    Nothing is known of how the module masks, so a batch holds sentences of one length only.
    """

    padding: Padding = "leaks"
    cpu_batch_tokens = 2048

    def __init__(self, name: str, module: nn.Module, device: torch.device, sample: Ints) -> None:
        self.device, self._name, self._module = device, name, module
        self._takes_mask = "attention_mask" in inspect.signature(module.forward).parameters
        self._submodules = {
            path: submodule
            for path, submodule in module.named_modules()
            if re.fullmatch(r"[\w.-]+", path)
        }
        self._submodules.setdefault("output", module)
        ids = [np.resize(sample, shape) for shape in _SHAPES]
        traces = [self._trace(batch) for batch in ids]
        self._orders = {
            layer: order
            for layer in traces[0]
            if layer in traces[1] and (order := _axis_order([trace[layer] for trace in traces]))
        }
        if not self._orders:
            raise LayerprobeError(
                f"No submodule of {name} gives a vector for each token or sentence. Its forward "
                "must take a (sentences, tokens) tensor of ids, and call its submodules once each."
            )
        values = {layer: traces[0][layer].permute(order) for layer, order in self._orders.items()}
        self._check_independence(values, self._trace(ids[0][1:2]))
        main = set(_main_layers(module))
        stack = {
            layer: output.shape[-1]
            for layer, output in values.items()
            if layer in main and output.ndim == 3
        }
        too_wide = _vocabulary_layers(module, stack)
        self.layer_spec = LayerSpec(
            {layer: output.shape[-1] for layer, output in values.items()},
            {layer: SENTENCE for layer, output in values.items() if output.ndim == 2},
            stack=[layer for layer in stack if layer not in too_wide],
            vocabulary_layers=too_wide,
        )
        self.taps: Mapping[str, Tap] = manual_taps(values)
        rounded = (output.half().cpu().numpy().tobytes() for output in values.values())
        self.fingerprint = hashlib.sha256(b"".join(rounded)).hexdigest()
        """A hash of its outputs for the sample, which shows changes of code as no weight can."""

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Return the forward pass. The ids are the module's own, so nothing needs preparing."""
        return self._forward

    def _forward(self, batch: Batch) -> None:
        def send_to_tap(layer: str, values: Tensor) -> None:
            self.taps[layer].module(values.permute(self._orders[layer]))

        self._run(batch.ids.reshape(len(batch.lengths), -1), list(batch.layers), send_to_tap)

    def _run(self, ids: Ints, layers: list[str], on_output: Callable[[str, Tensor], None]) -> None:
        """Run `ids` (sentences, tokens), and call `on_output` with each of `layers`' outputs."""

        def hook(layer: str, _: object, __: object, output: object) -> None:
            if (values := _first_tensor(output)) is not None:
                on_output(layer, values)

        tensor = to_device(ids.astype(np.int64), self.device)
        mask = {"attention_mask": torch.ones_like(tensor)} if self._takes_mask else {}
        with ExitStack() as hooks, exact_cudnn():
            for layer in layers:
                hooks.enter_context(
                    self._submodules[layer].register_forward_hook(partial(hook, layer))
                )
            try:
                self._module(tensor, **mask)
            except torch.OutOfMemoryError:
                raise
            except _FAILURES as error:
                raise LayerprobeError(
                    f"{self._name} failed on ids of shape {ids.shape} ({first_line(error)}). Its "
                    "forward must take a (sentences, tokens) tensor of the tokeniser's ids. If "
                    "the text is too long for it, set the option max_length."
                ) from error

    @torch.no_grad()
    def _trace(self, ids: Ints) -> dict[str, Tensor]:
        """Return each submodule's output, in order, leaving out those that run more than once."""
        seen: dict[str, list[Tensor]] = {}

        def keep(layer: str, values: Tensor) -> None:
            if not values.is_nested:
                seen.setdefault(layer, []).append(values.to(torch.float32, copy=True))

        self._run(ids, list(self._submodules), keep)
        return {layer: calls[0] for layer, calls in seen.items() if len(calls) == 1}

    def _check_independence(self, batch: dict[str, Tensor], alone: dict[str, Tensor]) -> None:
        """Raise unless the second sentence of `batch` has the values that it has `alone`."""
        exact = all(weight.element_size() >= 4 for weight in self._module.parameters())
        for layer, values in batch.items():
            if layer in alone and alone[layer].ndim == values.ndim:
                gap = (alone[layer].permute(self._orders[layer])[0] - values[1]).norm()
                if gap > (1e-3 if exact else 0.1) * values[1].norm() + 1e-6:
                    raise LayerprobeError(
                        f"In {self._name}, what '{layer}' gives for a sentence depends on the "
                        "other sentences, or is random. Give recurrent and attention layers "
                        "batch_first=True, and switch dropout off in eval mode."
                    )
