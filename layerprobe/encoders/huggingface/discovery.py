"""Finding a model's layers: watch one pass, and match what flows by against `hidden_states`."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from layerprobe.encoders.base import Tap, block_input, block_output

_Seen = list[tuple[Tap, Tensor | None]]


@dataclass(frozen=True)
class Trace:
    """One pass: the model's own account of its layers, and what each list of blocks saw."""

    model: nn.Module
    hidden_states: tuple[Tensor, ...]
    final: Tensor
    stacks: Mapping[str, tuple[_Seen, _Seen]]
    """For each ModuleList, outermost first: its members' inputs and outputs, in call order."""


def trace(model: nn.Module, ids: Tensor) -> Trace:
    """Run `ids` (1, length) with a hook on every member of every ModuleList."""
    stacks: dict[str, tuple[_Seen, _Seen]] = {}

    def note(seen: _Seen, tap: Tap, value: object) -> None:
        call = sum(earlier.module is tap.module for earlier, _ in seen)
        seen.append((replace(tap, call=call), value.clone() if isinstance(value, Tensor) else None))

    def before(seen: _Seen, module: nn.Module, args: tuple[Any, ...], kwargs: Any) -> None:
        note(seen, Tap(module, "input"), block_input(args, kwargs))

    def after(seen: _Seen, module: nn.Module, _: object, output: object) -> None:
        note(seen, Tap(module), block_output(output))

    with ExitStack() as hooks, torch.no_grad():
        for name, blocks in model.named_modules():
            if isinstance(blocks, nn.ModuleList):
                inputs, outputs = stacks[name] = [], []
                for block in blocks.children():
                    hooks.enter_context(
                        block.register_forward_pre_hook(partial(before, inputs), with_kwargs=True)
                    )
                    hooks.enter_context(block.register_forward_hook(partial(after, outputs)))
        result = model(input_ids=ids, output_hidden_states=True, return_dict=True)
    return Trace(model, tuple(result.hidden_states), result[0], stacks)


def find_layers(seen: Trace) -> tuple[str, dict[str, tuple[Tap, int]]] | None:
    """The name of the list of blocks, and each layer's tap and width; None if no list fits."""
    depth = len(seen.hidden_states) - 1
    for name, (inputs, outputs) in seen.stacks.items():
        if depth < 1 or not len(inputs) == len(outputs) == depth:
            continue
        layers: dict[str, tuple[Tap, Tensor]] = {}
        for i, expected in enumerate(seen.hidden_states[:-1]):
            for tap, value in [inputs[i], *outputs[max(i - 1, 0) : i]]:
                if _same(value, expected):
                    layers.setdefault(str(i), (tap, expected))
        top, before_norm = outputs[-1]
        if len(layers) < depth or before_norm is None:
            continue
        if _same(before_norm, seen.final):
            layers[str(depth)] = top, seen.final
        else:
            layers[f"{depth}.prenorm"] = top, before_norm
            layers[str(depth)] = Tap(seen.model), seen.final
        if all(value.shape[:-1] == seen.final.shape[:2] for _, value in layers.values()):
            called = [tap.module for tap, _ in inputs] + [seen.model]
            return name, {
                layer: (replace(tap, calls=called.count(tap.module)), value.shape[-1])
                for layer, (tap, value) in layers.items()
            }
    return None


def _same(value: Tensor | None, expected: Tensor) -> bool:
    if value is None or value.shape != expected.shape:
        return False
    return torch.equal(value.to(expected).nan_to_num(), expected.nan_to_num())
