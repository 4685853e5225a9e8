"""Defines `Settings`, the checked values of options such as device, dtype, cache and seed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from layerprobe.core.devices import Hardware
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.memory import parse_memory
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.registry import open_encoder
from layerprobe.encoders.request import EncoderName, EncoderRequest
from layerprobe.options import OPTIONS, SharedOptions, flag_of, option_names
from layerprobe.pooling.parsing import PoolingOptions


@dataclass(frozen=True)
class Settings(SharedOptions):
    """Checked values of the options that `extract` and `sweep` share. `memory` is in bytes."""

    def __post_init__(self) -> None:
        for name in option_names(SharedOptions):
            object.__setattr__(self, name, OPTIONS[name].check(flag_of(name), getattr(self, name)))
        if self.memory is not None:
            object.__setattr__(self, "memory", parse_memory(self.memory))
        if self.workers and self.scheduler:
            raise LayerprobeError(
                "Give --workers, which starts a cluster, or --scheduler, which joins one; not both."
            )

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Return the settings among a call's keywords, ignoring its other arguments."""
        return cls(**{name: keywords[name] for name in option_names(cls) if name in keywords})

    def open_encoder(self, name: EncoderName) -> Encoder:
        """Open the encoder that the user calls `name`. Its weights load on first use."""
        request = EncoderRequest.parse(name, self.weights, self.options)
        return open_encoder(name, request, Hardware(self.device, self.precision))

    @property
    def label_suffix(self) -> str:
        """The settings that follow an encoder's name in results, since they move its scores."""
        names = ("precision", "special_tokens")
        changed = [name for name in names if getattr(self, name) != OPTIONS[name].default]
        return "".join(f"@{name}={getattr(self, name)}" for name in changed)

    @cached_property
    def pooling_options(self) -> PoolingOptions:
        """The settings that poolings need. Cached, since it holds SIF's word counts once read."""
        return PoolingOptions(self.special_tokens, self.word_counts)
