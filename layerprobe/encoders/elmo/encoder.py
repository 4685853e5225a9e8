"""The ELMo encoder: its options, its identity and its choice of back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property

from layerprobe.core.devices import Hardware
from layerprobe.core.errors import check_choice
from layerprobe.core.hashing import digest, file_sha256
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.messages import logger
from layerprobe.core.ragged import Tokenized
from layerprobe.encoders.base import Encoder, Network
from layerprobe.encoders.elmo.allennlp import (
    AllenNlpNetwork,
    build_bilm,
    check_supported,
    require_allennlp,
)
from layerprobe.encoders.elmo.files import (
    MODELS,
    locate,
    read_options,
    read_weights,
    untrained_weights,
)
from layerprobe.encoders.elmo.network import WARM_UP, ElmoNetwork
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.request import EncoderRequest
from layerprobe.encoders.words import tokenize_words

_CODE_VERSION = 1  # raise it when a change here alters stored values
_DEFAULTS = {"state": "warm", "backend": "native", **RANDOM_INIT_DEFAULTS}


class Elmo(Encoder):
    """An encoder for ELMo's bidirectional language model (biLM).

    Layer 0 is the character CNN's vector, repeated twice. Each later layer is the output of a
    forward LSTM followed by that of a backward one.
    """

    splitter = "moses"

    def __init__(self, request: EncoderRequest, hardware: Hardware) -> None:
        request = replace(request, name=request.name.lower())
        settings = request.settings(_DEFAULTS)
        self._state_mode = settings["state"]
        self._seed = random_init_seed(settings)
        check_choice("ELMo state", self._state_mode, ("warm", "zero", "carry"))
        check_choice("ELMo backend", settings["backend"], ("native", "allennlp"))
        self._allennlp = settings["backend"] == "allennlp"
        if self._allennlp:
            require_allennlp()
        options, self._weights = locate(request.name, request.weights)
        for other, stem in MODELS.items():
            if other != request.name and self._weights.name == f"elmo_{stem}_weights.hdf5":
                logger.warning(f"By its name, {self._weights} holds {other}, not {request.name}.")
        self._architecture = read_options(options)
        read_weights(self._weights, self._architecture, values=False)
        if self._allennlp:
            check_supported(self._architecture, options)
        self.stateful = self._state_mode == "carry"
        self._hardware = hardware
        checksum = file_sha256(self._weights)
        self.label = request.label(_DEFAULTS, digest([checksum, asdict(self._architecture)]))
        self.identity: Mapping[str, object] = {
            "family": "elmo",
            "code_version": _CODE_VERSION,
            "weights_sha256": checksum,
            "architecture": asdict(self._architecture),
            "state": self._state_mode,
            "warm_up": digest(WARM_UP) if self._state_mode == "warm" else None,
            **({"backend": "allennlp"} if self._allennlp else {}),
            **({} if self._seed is None else {"init_seed": self._seed}),
        }

    @property
    def layer_spec(self) -> LayerSpec:
        """The character CNN and the LSTM layers, each twice as wide as the projection."""
        width = 2 * self._architecture.projection
        return LayerSpec({str(layer): width for layer in range(self._architecture.layers + 1)})

    @property
    def _devices(self) -> Sequence[torch.device]:
        """The devices to use. A state passes through the whole text, and so stays on one."""
        return self._hardware.devices[:1] if self.stateful else self._hardware.devices

    @cached_property
    def networks(self) -> Sequence[Network]:
        """One biLM for each device."""
        weights = (
            read_weights(self._weights, self._architecture)
            if self._seed is None
            else untrained_weights(self._architecture, self._seed)
        )
        if self._allennlp:
            return [
                AllenNlpNetwork(
                    build_bilm(self._architecture, weights).to(device, self._hardware.dtype),
                    self._state_mode,
                )
                for device in self._devices
            ]
        return [
            ElmoNetwork(
                self._architecture,
                {name: values.to(device, self._hardware.dtype) for name, values in weights.items()},
                self._state_mode,
            )
            for device in self._devices
        ]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Make each word a token. The boundary tokens are not stored, so they are left out."""
        return tokenize_words(texts, pretokenized)
