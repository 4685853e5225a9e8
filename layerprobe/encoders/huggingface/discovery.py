"""Finding a model's layers by matching its blocks' inputs and outputs to `hidden_states`.

This module also explains why a model that loads cannot be probed.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.encoders.base import Tap, block_input, block_output

_ADVICE = (
    "layerprobe needs one vector for each token from each of a list of blocks. Choose another "
    "model, or pass this one from Python as a torch module, with its tokeniser."
)

_Recorded = list[tuple[Tap, Tensor | None]]
"""The tap of each call of a block, and the value that passed it."""


class BlockValues(NamedTuple):
    """What entered and left the blocks of one ModuleList, in the order of their calls."""

    inputs: _Recorded
    outputs: _Recorded


class FoundLayers(NamedTuple):
    """A model's layers, and the list of blocks that gives them."""

    stack: str
    """The name of that ModuleList within the model."""
    layers: dict[str, tuple[Tap, int]]
    """Each layer's tap and width."""


@dataclass(frozen=True)
class Trace:
    """A record of one forward pass: what the model returned, and what passed through its blocks."""

    model: nn.Module
    hidden_states: tuple[Tensor, ...]
    final: Tensor
    """The model's first result, normally its last hidden state, (1, length, width)."""
    stacks: Mapping[str, BlockValues]
    """The values of each ModuleList by its name, outermost first."""


def trace(model: nn.Module, ids: Tensor) -> Trace:
    """Run `ids` (1, length) through `model`, with a hook on every member of every ModuleList."""
    stacks: dict[str, BlockValues] = {}

    def record(recorded: _Recorded, tap: Tap, value: object) -> None:
        call = sum(earlier.module is tap.module for earlier, _ in recorded)
        recorded.append(
            (replace(tap, call=call), value.clone() if isinstance(value, Tensor) else None)
        )

    def before(recorded: _Recorded, module: nn.Module, args: tuple[Any, ...], kwargs: Any) -> None:
        record(recorded, Tap(module, "input"), block_input(args, kwargs))

    def after(recorded: _Recorded, module: nn.Module, _: object, output: object) -> None:
        record(recorded, Tap(module), block_output(output))

    with ExitStack() as hooks, torch.no_grad():
        for name, blocks in model.named_modules():
            if isinstance(blocks, nn.ModuleList):
                inputs, outputs = stacks[name] = BlockValues([], [])
                for block in blocks.children():
                    hooks.enter_context(
                        block.register_forward_pre_hook(partial(before, inputs), with_kwargs=True)
                    )
                    hooks.enter_context(block.register_forward_hook(partial(after, outputs)))
        result = model(input_ids=ids, output_hidden_states=True, return_dict=True)
    return Trace(model, tuple(getattr(result, "hidden_states", None) or ()), result[0], stacks)


def is_by_token(traced: Trace, length: int) -> bool:
    """Return whether the model gave hidden states with a vector for each of `length` tokens."""
    states = (*traced.hidden_states[:-1], traced.final)
    return bool(traced.hidden_states) and all(
        isinstance(state, Tensor) and state.shape[:-1] == (1, length) for state in states
    )


def padded_length(traced: Trace, stack: str) -> int | None:
    """Return the length to which the model padded the sample for `stack`'s blocks, if it did."""
    _, value = traced.stacks[stack].outputs[0]
    if value is not None and value.ndim == 3 and value.shape[1] > traced.final.shape[1]:
        return value.shape[1]
    return None


def find_layers(traced: Trace) -> FoundLayers | None:
    """Find the list of blocks whose values are `hidden_states`, or return None if none fits.

    Layer 0 is what enters the first block, also where `hidden_states` leaves that out.
    """
    depth, length = len(traced.hidden_states) - 1, traced.final.shape[1]
    for name, stack in traced.stacks.items():
        if depth < 1 or any(len(side) != depth for side in stack):
            continue
        inputs, outputs = ([_by_token(*call, length) for call in side] for side in stack)
        layers = _match(traced.hidden_states[:-1], inputs, outputs)
        _, embedding = inputs[0]
        _, first_output = outputs[0]
        omits_embedding = _same(first_output, traced.hidden_states[0])
        if layers is None and embedding is not None and omits_embedding:
            # Mamba and RWKV list each block's output, and then that of the final norm.
            layers = _match([embedding, *traced.hidden_states[:-2]], inputs, outputs)
        top, before_norm = outputs[-1]
        if layers is None or before_norm is None:
            continue
        if _same(before_norm, traced.final):
            layers[str(depth)] = top, traced.final
        else:
            layers[f"{depth}.prenorm"] = top, before_norm
            layers[str(depth)] = Tap(traced.model), traced.final
        if all(value.shape[:-1] == traced.final.shape[:2] for _, value in layers.values()):
            called = [tap.module for tap, _ in inputs] + [traced.model]
            taps = {
                layer: (replace(tap, calls=called.count(tap.module)), value.shape[-1])
                for layer, (tap, value) in layers.items()
            }
            return FoundLayers(name, taps)
    return None


def _by_token(tap: Tap, value: Tensor | None, length: int) -> tuple[Tap, Tensor | None]:
    """Return a block's value as (1, length, width), with its tap adjusted to match.

    XLNet's blocks have the length first, and Longformer's have padding that the model has added.
    """
    if value is None or value.ndim != 3:
        return tap, value
    if length > 1 and value.shape[:2] == (length, 1):
        return replace(tap, length_first=True), value.transpose(0, 1)
    return tap, value[:, :length]


def _match(
    states: Sequence[Tensor], inputs: _Recorded, outputs: _Recorded
) -> dict[str, tuple[Tap, Tensor]] | None:
    """Return for each state i the tap where it enters block i, or leaves the block before.

    The result is None if some state does neither.
    """
    layers: dict[str, tuple[Tap, Tensor]] = {}
    for i, expected in enumerate(states):
        candidates = [inputs[i], outputs[i - 1]] if i > 0 else [inputs[i]]
        for tap, value in candidates:
            if _same(value, expected):
                layers.setdefault(str(i), (tap, expected))
    return layers if len(layers) == len(states) else None


def _same(value: Tensor | None, expected: Tensor) -> bool:
    if value is None or value.shape != expected.shape:
        return False
    return torch.equal(value.to(expected).nan_to_num(), expected.nan_to_num())


def forward_error(name: str, model: Any, error: Exception) -> LayerprobeError:
    """Return the error for a model whose forward pass raised `error` on the sample sentence."""
    kind, takes = type(model).__name__, signature(model.forward).parameters
    if "input_ids" not in takes:
        return LayerprobeError(
            f"{name} is not a text model: {kind} takes {', '.join(list(takes)[:1])}, not "
            "input_ids. Choose another model."
        )
    if model.config.sub_configs:
        return LayerprobeError(
            f"{name} has several parts, and {kind} does not run on text alone "
            f"({first_line(error)}). Save its text model to a folder, and name that."
        )
    return LayerprobeError(
        f"{name} loads, but {kind} fails on a sample sentence given as input_ids alone "
        f"({type(error).__name__}: {first_line(error)}). Check that it runs in transformers with "
        "that input, or choose another model."
    )


def no_layers_error(name: str, traced: Trace, length: int) -> LayerprobeError:
    """Return the error for a model that ran on `length` tokens, but whose layers were not found."""
    states = [state for state in (*traced.hidden_states, traced.final) if isinstance(state, Tensor)]
    counts = {state.shape[1] for state in states if state.ndim == 3} - {length}
    shapes = [tuple(state.shape) for state in states if state.ndim != 3]
    if not traced.hidden_states:
        reason = "it returns no hidden_states"
    elif counts and min(counts) < length:
        reason = (
            f"it shortens the sequence, so that some layers have {min(counts)} vector(s) for "
            f"{length} tokens"
        )
    elif counts:
        reason = f"some of its layers have {max(counts)} vectors for {length} tokens"
    elif shapes:
        reason = f"it returns values of shape {shapes[0]} for one sentence of {length} tokens"
    else:
        reason = "its hidden_states are not the inputs or outputs of any one list of blocks"
    return LayerprobeError(f"Cannot probe the layers of {name}: {reason}. {_ADVICE}")
