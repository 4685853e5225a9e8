"""Records how to open a probe's encoder again, and checks that it is still the same one."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.core.messages import warn
from layerprobe.core.plugins import plugins
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.registry import ENCODERS
from layerprobe.encoders.request import EncoderName, EncoderRequest, LiveModule
from layerprobe.extraction.settings import Settings

ARRAYS_FAMILY = "arrays"
_PATH_OPTIONS = ("base", "vectors")
_LIBRARY_FIELDS = {"transformers_major"}
"""The fields of an identity that change with an upgrade, while the model stays the same."""
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class EncoderSource:
    """The name and settings that open an encoder from any working directory."""

    name: str | None
    """None for a live module, which only its owner can supply."""
    weights: str | None
    options: dict[str, str]
    precision: str
    special_tokens: str
    word_counts: str | None

    @classmethod
    def of(cls, encoder: EncoderName, settings: Settings) -> "EncoderSource":
        """Return the source of a sweep's encoder, with its paths made absolute."""
        request = EncoderRequest.parse(encoder, settings.weights, settings.options)
        name, options = request.name, dict(request.options)
        if name.lower() not in (*ENCODERS, *plugins("encoders")):
            name = _absolute(name)
        for key in options.keys() & _PATH_OPTIONS:
            options[key] = _absolute(options[key])
        return cls(
            None if isinstance(encoder, LiveModule) else name,
            None if request.weights is None else _absolute(request.weights),
            options,
            settings.precision,
            settings.special_tokens,
            None if settings.word_counts is None else _absolute(settings.word_counts),
        )

    def moved(self, name: str | Path | None, weights: str | Path | None) -> "EncoderSource":
        """Return the source with another `NAME@KEY=VALUE`, other weights, or both."""
        settings = Settings(
            weights=weights,
            options=self.options,
            precision=self.precision,
            special_tokens=self.special_tokens,
        )
        new = EncoderSource.of(name or self.name or "", settings)
        if new.weights is None and (name is None or new.name == self.name):
            new = replace(new, weights=self.weights)
        return replace(new, name=new.name or None, word_counts=self.word_counts)

    def open(self, identity: Mapping[str, Any], device: str, live: LiveModule | None) -> Encoder:
        """Open the encoder, or else `live`. A hub's model is opened at the commit in `identity`."""
        if identity.get("family") == ARRAYS_FAMILY:
            raise LayerprobeError(
                "This probe was trained on arrays, so it has no model that reads text. In Python, "
                "give it more vectors of the same kind: probe.predict(array)."
            )
        settings = Settings(device=device, precision=self.precision)
        options = dict(self.options)
        if live is not None:
            return replace(settings, options=options).open_encoder(live)
        if self.name is None:
            raise LayerprobeError(
                "This probe was trained on a live module, which is not saved with it. Pass that "
                "again in Python: probe.use_encoder(module, tokenizer=tokenizer)."
            )
        is_folder = Path(self.name).is_absolute()
        path = self.weights or (self.name if is_folder else None)
        if path and not Path(path).exists():
            flag = "--weights" if self.weights else "--encoder"
            raise LayerprobeError(
                f"The probe's encoder was at {path}, which is not there. If it has moved, say "
                f"where with `layerprobe predict {flag} PATH`, or in Python with "
                f"`probe.use_encoder({flag[2:]}=PATH)`."
            )
        if path:
            options.pop("revision", None)
        elif _COMMIT.fullmatch(str(identity.get("checkpoint"))):
            options["revision"] = identity["checkpoint"]
        return replace(settings, weights=self.weights, options=options).open_encoder(self.name)


def _absolute(name: str | Path) -> str:
    """Return the absolute path of a file or folder. Any other name stays as it is."""
    path = Path(name).expanduser()
    # os.path, unlike pathlib, answers False for a name that is too long to be a file's.
    return str(path.resolve()) if name and os.path.exists(path) else str(name)  # noqa: PTH110


def encoder_identity(about: Mapping[str, Any]) -> dict[str, Any]:
    """Return an encoder's identity, from its entry in run.json, without the store's own fields."""
    return {k: v for k, v in about["identity"].items() if k not in ("precision", "dtype")}


def changed_fields(
    encoder: Encoder, identity: Mapping[str, Any], learned: str = "The probe was trained"
) -> list[str]:
    """Return what differs from the saved `identity`.

    A library's upgrade only gets a warning, which begins with `learned`.
    """
    now = encoder.identity
    changed = [
        key for key in {**identity, **now} if digest(now.get(key)) != digest(identity.get(key))
    ]
    for key in _LIBRARY_FIELDS.intersection(changed):
        warn(
            f"{learned} with {key} {identity.get(key)}, which is now {now.get(key)}. "
            "Check the results on some texts that you know."
        )
    return [key for key in changed if key not in _LIBRARY_FIELDS]
