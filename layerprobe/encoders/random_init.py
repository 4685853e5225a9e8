"""The options and seeding that give an encoder random weights in place of its trained ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from layerprobe.core.devices import cpu
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lazy import torch
from layerprobe.encoders.request import is_true

RANDOM_INIT_DEFAULTS = {"random_init": "false", "init_seed": "0"}


def random_init_seed(settings: Mapping[str, str]) -> int | None:
    """Return the seed of the random weights, or None if the trained weights are wanted."""
    seed = settings["init_seed"]
    if not (seed.isascii() and seed.isdecimal() and int(seed) < 2**32):
        raise LayerprobeError(f"init_seed is '{seed}'. Use a number from 0 to {2**32 - 1}.")
    if is_true(settings, "random_init"):
        return int(seed)
    if seed != RANDOM_INIT_DEFAULTS["init_seed"]:
        raise LayerprobeError("init_seed seeds untrained weights only. Add --set random_init=true.")
    return None


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw new weights on the CPU from `seed`, and restore the caller's random state afterwards."""
    with torch.random.fork_rng(devices=[]), cpu():
        torch.default_generator.manual_seed(seed)
        yield
