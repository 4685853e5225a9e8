"""A baseline encoder with a random vector for every word, which shows word identity alone."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from layerprobe.core.devices import Hardware
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Tokenized
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.request import EncoderRequest
from layerprobe.encoders.vectors.encoder import LookupNetwork
from layerprobe.encoders.words import tokenize_words

if TYPE_CHECKING:
    from torch import Tensor

_CODE_VERSION = 1  # raise it when a change here alters stored values
_DEFAULTS = {"width": "300", **RANDOM_INIT_DEFAULTS, "random_init": "true"}


class RandomVectors(Encoder):
    """An encoder that gives each word a standard normal vector.

    The vector is seeded by the word's spelling, so no vocabulary is needed.
    """

    splitter = "moses"
    lookup = True

    def __init__(self, request: EncoderRequest, hardware: Hardware) -> None:
        settings = request.settings(_DEFAULTS)
        width, seed = settings["width"], random_init_seed(settings)
        if request.weights or seed is None:
            raise LayerprobeError(f"{request.name} has no trained weights. Use glove for those.")
        if not (width.isascii() and width.isdecimal() and int(width)):
            raise LayerprobeError(f"width is '{width}'. Give a number of dimensions, like 300.")
        self._width = int(width)
        self._seed = seed
        self._hardware = hardware
        self.label = request.label(_DEFAULTS, "")
        self.identity: Mapping[str, object] = {
            "family": "random-vectors",
            "code_version": _CODE_VERSION,
            "width": self._width,
            "init_seed": seed,
        }

    @property
    def layer_spec(self) -> LayerSpec:
        """One layer, of the width that the option `width` gives."""
        return LayerSpec({"0": self._width})

    @cached_property
    def networks(self) -> Sequence[LookupNetwork]:
        """One network for each device."""
        return [
            LookupNetwork(self._vectors, device, self._hardware.dtype)
            for device in self._hardware.devices
        ]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Make each word a token. No word is unknown."""
        return tokenize_words(texts, pretokenized)

    def _vectors(self, words: Sequence[str]) -> Tensor:
        """Draw the words' vectors, (words, width) in float32."""
        vectors = np.empty((len(words), self._width), np.float32)
        for word, vector in zip(words, vectors, strict=True):
            key = int.from_bytes(hashlib.sha256(word.encode()).digest()[:8])
            np.random.default_rng([self._seed, key]).standard_normal(out=vector, dtype=np.float32)
        return torch.from_numpy(vectors)
