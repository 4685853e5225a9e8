"""Finding what attention and the feed-forward network add to a block's residual stream.

Two modules qualify only if adding their outputs to the block's input, through any norm that follows
a sum, rebuilds the block's output bit for bit. The same forward pass finds the attention heads.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from layerprobe.core.layer_spec import HEADS
from layerprobe.encoders.base import Tap, block_input
from layerprobe.encoders.huggingface.heads import AttentionWatcher

_ATTENTION = re.compile("attn|attention", re.IGNORECASE)


class _ModuleCall(NamedTuple):
    """One call of a module, with its input and output as (tokens, width) if they have that form."""

    module: nn.Module
    number: int
    """How many times the module had been called before."""
    input: Tensor | None
    output: Tensor | None
    heads: int
    """If the module is attention's output projection, the number of heads in its input."""


def find_sublayers(
    model: nn.Module, ids: Tensor, blocks: Sequence[nn.Module]
) -> tuple[dict[str, tuple[Tap, int]], dict[str, int]]:
    """Return the tap and width of each `N.heads`, `N.attn` and `N.mlp`, and the numbers of heads.

    A block may lack the first, or the other two. `ids` is (1, length), and `blocks` are in the
    order of their calls.
    """
    calls = _record_calls(model, ids, blocks)
    totals = Counter(call.module for call in calls)
    ends = [i for i, call in enumerate(calls) if call.module in blocks]
    layers, head_counts = {}, {}
    for depth, (start, end) in enumerate(zip([-1, *ends], ends, strict=False), 1):
        projections = [call for call in calls[start + 1 : end] if call.heads]
        if len(projections) == 1:  # with several, a head's number would be ambiguous
            (call,) = projections
            assert call.input is not None
            tap = Tap(call.module, "input", call.number, totals[call.module])
            layers[f"{depth}{HEADS}"] = tap, call.input.shape[-1]
            head_counts[f"{depth}{HEADS}"] = call.heads
        for name, call in _split(calls[end], calls[start + 1 : end]).items():
            assert call.output is not None
            tap = Tap(call.module, "output", call.number, totals[call.module])
            layers[f"{depth}.{name}"] = tap, call.output.shape[-1]
    return layers, head_counts


def _record_calls(model: nn.Module, ids: Tensor, blocks: Sequence[nn.Module]) -> list[_ModuleCall]:
    """Return every call of a block or of a module within one, in the order in which they end."""
    calls: list[_ModuleCall] = []
    counts: Counter[nn.Module] = Counter()
    inputs: list[Tensor | None] = []
    attention = AttentionWatcher(ids.shape[1])

    def rows(value: object) -> Tensor | None:
        """A copy as (tokens, width), since some blocks flatten the batch."""
        if isinstance(value, Tensor) and value.shape[:-1] in (ids.shape, ids.shape[1:]):
            return value.flatten(0, -2).to("cpu", copy=True)
        return None

    def before(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs.append(rows(block_input(args, kwargs)))

    def after(module: nn.Module, _: object, output: object) -> None:
        first = output[0] if isinstance(output, tuple | list) and output else output
        given = inputs.pop()
        heads = attention.heads_entering(module, given)
        calls.append(_ModuleCall(module, counts[module], given, rows(first), heads))
        counts[module] += 1

    with ExitStack() as hooks, torch.no_grad(), attention:
        for module in {module for block in blocks for module in block.modules()}:
            hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(after))
        model(input_ids=ids)
    return calls


def _split(block: _ModuleCall, inner: Sequence[_ModuleCall]) -> dict[str, _ModuleCall]:
    """Return the attention and feed-forward calls that rebuild `block`'s output, or nothing."""
    stream, result = block.input, block.output
    if stream is None or result is None:
        return {}
    in_attention = {
        module
        for name, parent in block.module.named_modules()
        if name and _ATTENTION.search(name)
        for module in parent.modules()
    }
    # Latest first: of modules with the same output, the outermost is the surest to be called.
    shaped = [
        (call, call.output)
        for call in reversed(inner)
        if call.output is not None and call.output.shape == stream.shape
    ]
    after_sum = partial(
        _after_sum, [call for call, _ in shaped if not list(call.module.children())]
    )
    for (attn, first), (mlp, second) in product(shaped, shaped):
        if attn.module in in_attention and mlp.module not in in_attention:
            sequential = (
                end for middle in after_sum(stream + first) for end in after_sum(middle + second)
            )
            parallel = first + second + stream
            if any(torch.equal(result, end) for end in (parallel, *sequential)):
                return {"attn": attn, "mlp": mlp}
    return {}


def _after_sum(norms: Sequence[_ModuleCall], total: Tensor) -> Iterator[Tensor]:
    """Yield what the residual stream may be after a sum: `total`, or a norm's output for it."""
    yield total
    for call in norms:
        if call.input is not None and call.output is not None and torch.equal(call.input, total):
            yield call.output
