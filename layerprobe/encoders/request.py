"""Parsing the user's choice of an encoder: `NAME@KEY=VALUE`, `--set` and `--weights`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.files import local_path
from layerprobe.core.lazy import torch
from layerprobe.core.lists import name_and_options
from layerprobe.encoders.arrays.layers import LiveArrays


@dataclass(frozen=True, eq=False)
class LiveModule:
    """A torch module that the caller has already loaded, with its tokeniser."""

    module: torch.nn.Module
    tokenizer: Any

    def __str__(self) -> str:
        return type(self.module).__name__


class NoNameOption(LayerprobeError):
    """The error for `name=` on an encoder that has no such option of its own.

    `open_encoder` then opens it without, and keeps that name for display.
    """


EncoderName = str | Path | LiveModule | LiveArrays


def parse_options(pairs: Iterable[str]) -> dict[str, str]:
    """Parse KEY=VALUE strings into a dict. The last value of a repeated key counts."""
    options = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key.strip() and equals):
            raise LayerprobeError(f"'{pair}' is not KEY=VALUE. For example: --set max_length=128")
        options[key.strip()] = value
    return options


def max_length(settings: Mapping[str, str]) -> int | None:
    """Return the option `max_length` as a number of tokens, or None if it is empty."""
    length = settings["max_length"]
    if length and not (length.isascii() and length.isdecimal() and int(length) > 0):
        raise LayerprobeError(f"max_length is '{length}'. Give a number of tokens, like 128.")
    return int(length) if length else None


def is_true(settings: Mapping[str, str], key: str) -> bool:
    """Return the option `key` as a bool. Anything but true or false is an error."""
    check_choice(f"{key} value", settings[key].lower(), ("true", "false"))
    return settings[key].lower() == "true"


@dataclass(frozen=True)
class EncoderRequest:
    """The user's choice of an encoder: its name, any local weights, and its options as strings."""

    name: str
    weights: Path | None = None
    options: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(
        cls,
        text: EncoderName,
        weights: str | Path | None = None,
        options: Mapping[str, object] | None = None,
    ) -> EncoderRequest:
        """Build a request from `NAME` or `NAME@KEY=VALUE@...`.

        Options after an '@' in `text` override the shared `options` and `weights`.
        """
        name, pairs = name_and_options(str(text))
        merged = {
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in (options or {}).items()
        } | parse_options(pairs)
        weights = merged.pop("weights", weights)
        return cls(name, None if weights is None else local_path(weights), merged)

    def settings(self, defaults: Mapping[str, str]) -> dict[str, str]:
        """Return every option's value: the one that was given, or else that in `defaults`.

        An option that is not in `defaults` is an error, never ignored.
        """
        if "name" in self.options and "name" not in defaults:
            raise NoNameOption(f"{self.name} has no option 'name'.")
        for key in self.options:
            check_choice(f"{self.name} option", key, defaults)
        return {**defaults, **self.options}

    def without_name_option(self) -> EncoderRequest:
        """Return the same request without `name=`."""
        return replace(self, options={k: v for k, v in self.options.items() if k != "name"})

    def label(self, defaults: Mapping[str, str], weights_digest: str) -> str:
        """Return the encoder's name in results, with each option that differs from its default.

        Weights from `--weights` are marked as unofficial, with the start of `weights_digest`.
        """
        changed = {key: value for key, value in self.options.items() if value != defaults[key]}
        if self.weights is not None:
            changed["weights"] = f"unofficial-{weights_digest[:8]}"
        return "@".join([self.name, *(f"{key}={changed[key]}" for key in sorted(changed))])
