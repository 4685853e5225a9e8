"""Finding a model's layers: watch one pass, and match what flows by against `hidden_states`."""

from collections.abc import Mapping, Sequence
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
    return Trace(model, tuple(getattr(result, "hidden_states", None) or ()), result[0], stacks)


def is_by_token(seen: Trace, length: int) -> bool:
    """Whether the model gave hidden states, each with a vector for each of `length` tokens."""
    states = (*seen.hidden_states[:-1], seen.final)
    return bool(seen.hidden_states) and all(
        isinstance(each, Tensor) and each.shape[:-1] == (1, length) for each in states
    )


def padded_length(seen: Trace, stack: str) -> int | None:
    """The length to which the model itself padded the sample for these blocks, if it did."""
    _, value = seen.stacks[stack][1][0]
    if value is not None and value.ndim == 3 and value.shape[1] > seen.final.shape[1]:
        return value.shape[1]
    return None


def find_layers(seen: Trace) -> tuple[str, dict[str, tuple[Tap, int]]] | None:
    """The name of the list of blocks, and each layer's tap and width; None if no list fits.

    Layer 0 is what enters the first block, also where `hidden_states` leaves that out.
    """
    depth, length = len(seen.hidden_states) - 1, seen.final.shape[1]
    for name, stack in seen.stacks.items():
        if depth < 1 or not len(stack[0]) == len(stack[1]) == depth:
            continue
        inputs, outputs = ([_by_token(*each, length) for each in side] for side in stack)
        layers = _match(seen.hidden_states[:-1], inputs, outputs)
        embedding = inputs[0][1]
        if layers is None and embedding is not None and _same(outputs[0][1], seen.hidden_states[0]):
            # Mamba and RWKV list each block's output, and then that of the final norm.
            layers = _match([embedding, *seen.hidden_states[:-2]], inputs, outputs)
        top, before_norm = outputs[-1]
        if layers is None or before_norm is None:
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


def _by_token(tap: Tap, value: Tensor | None, length: int) -> tuple[Tap, Tensor | None]:
    """A block's value as (1, length, width).

    XLNet's blocks have the length first, and Longformer's have padding that the model has added.
    """
    if value is None or value.ndim != 3:
        return tap, value
    if length > 1 and value.shape[:2] == (length, 1):
        return replace(tap, length_first=True), value.transpose(0, 1)
    return tap, value[:, :length]


def _match(
    states: Sequence[Tensor], inputs: _Seen, outputs: _Seen
) -> dict[str, tuple[Tap, Tensor]] | None:
    """For each state i, where it enters block i or leaves the one before; None if one does not."""
    layers: dict[str, tuple[Tap, Tensor]] = {}
    for i, expected in enumerate(states):
        for tap, value in [inputs[i], *outputs[max(i - 1, 0) : i]]:
            if _same(value, expected):
                layers.setdefault(str(i), (tap, expected))
    return layers if len(layers) == len(states) else None


def _same(value: Tensor | None, expected: Tensor) -> bool:
    if value is None or value.shape != expected.shape:
        return False
    return torch.equal(value.to(expected).nan_to_num(), expected.nan_to_num())
