"""The options that `extract` and `sweep` share."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from layerprobe.core.devices import PRECISIONS, choose_devices
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.memory import parse_memory
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.registry import open_encoder
from layerprobe.encoders.request import EncoderName, EncoderRequest
from layerprobe.pooling.language import PoolingOptions


@dataclass(frozen=True)
class Settings:
    """Each field is the command-line option of that name; `options` is `--set`."""

    weights: str | Path | None = None
    options: Mapping[str, object] | None = None
    data: str | Path | None = None
    cache: str | Path | None = None
    keep: str = "auto"
    special_tokens: str = "keep"
    word_counts: str | Path | None = None
    device: str = "auto"
    precision: str = "fp32"
    dtype: str = "float16"
    seed: int = 1111
    limit: int | None = None
    memory: str | int | None = None
    """Given as a size such as '8GB', and kept in bytes."""
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        # NumPy's and torch's own types are welcome too.
        for name in ("seed", "limit", "workers"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, operator.index(getattr(self, name)))
        if hasattr(self.scheduler, "scheduler"):  # Dask's Client, or a cluster object
            object.__setattr__(self, "scheduler", self.scheduler.scheduler.address)  # type: ignore[union-attr]
        if self.memory is not None:
            object.__setattr__(self, "memory", parse_memory(self.memory))
        object.__setattr__(self, "device", str(self.device))
        dtype = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
        object.__setattr__(self, "dtype", dtype)
        check_choice("--keep value", self.keep, ("tokens", "pooled", "auto"))
        PoolingOptions(self.special_tokens)
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("dtype", self.dtype, ("float16", "float32"))
        if not 0 <= self.seed < 2**32:
            raise LayerprobeError(f"--seed is {self.seed}. Use a number from 0 to {2**32 - 1}.")
        if self.limit is not None and self.limit < 1:
            raise LayerprobeError(f"--limit is {self.limit}. Use 1 or more, or leave it out.")
        if self.workers is not None and self.workers < 1:
            raise LayerprobeError(f"--workers is {self.workers}. Use 1 or more, or leave it out.")
        if self.workers and self.scheduler:
            raise LayerprobeError(
                "Give --workers, which starts a cluster, or --scheduler, which joins one; not both."
            )

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Settings":
        """Like the constructor, but a misspelt keyword gets the valid ones."""
        for name in keywords:
            check_choice("setting", name, [field.name for field in fields(cls)])
        return cls(**keywords)

    def open_encoder(self, name: EncoderName) -> Encoder:
        """The encoder that the user calls `name`, with these settings."""
        request = EncoderRequest.parse(name, self.weights, self.options)
        return open_encoder(name, request, choose_devices(self.device), PRECISIONS[self.precision])

    @property
    def label_suffix(self) -> str:
        """Settings that move scores by more than rounding, as they follow an encoder's name."""
        names = ("precision", "special_tokens")
        changed = [name for name in names if getattr(self, name) != getattr(Settings, name)]
        return "".join(f"@{name}={getattr(self, name)}" for name in changed)

    @cached_property
    def pooling_options(self) -> PoolingOptions:
        return PoolingOptions(self.special_tokens, self.word_counts)
