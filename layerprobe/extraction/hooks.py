"""Captures layers' values with torch hooks, and ends the forward pass once it has them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.base import Tap, block_input, block_output

if TYPE_CHECKING:
    from torch import Tensor


class _AllTaken(Exception):
    """Unwinds the model from inside the deepest hook."""


def run_tapped(
    forward: Callable[[], object], taps: Mapping[str, Tap], take: Callable[[str, Tensor], None]
) -> None:
    """Run `forward`, calling `take(layer, values)` once for each tap.

    `take` must copy what it keeps: the model may overwrite the tensor as soon as it goes on.
    """
    calls: Counter[str] = Counter()
    waiting = set(taps)

    def miscount(layer: str) -> LayerprobeError:
        tap = taps[layer]
        return LayerprobeError(
            f"The hook for layer '{layer}' fired {calls[layer]} time(s), expected {tap.calls}. "
            f"The model reuses {type(tap.module).__name__}, or bypasses it by calling its forward "
            "method or a fused kernel directly. Choose another layer."
        )

    def fire(layer: str, values: Tensor) -> None:
        calls[layer] += 1
        if calls[layer] > taps[layer].calls:
            raise miscount(layer)
        if calls[layer] == taps[layer].call + 1:
            take(layer, values)
            waiting.remove(layer)
            if not waiting:
                raise _AllTaken

    def before(layer: str, _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        fire(layer, block_input(args, kwargs))

    def after(layer: str, _: object, __: object, output: object) -> None:
        fire(layer, block_output(output))

    with ExitStack() as hooks, suppress(_AllTaken):
        for layer, tap in taps.items():
            hooks.enter_context(
                tap.module.register_forward_pre_hook(partial(before, layer), with_kwargs=True)
                if tap.side == "input"
                else tap.module.register_forward_hook(partial(after, layer))
            )
        forward()
    if waiting:
        raise miscount(min(waiting))
