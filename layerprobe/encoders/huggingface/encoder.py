"""Hugging Face models behind the encoder protocol."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from layerprobe.core.anatomy import Anatomy
from layerprobe.core.console import notice
from layerprobe.core.devices import free_memory
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.ragged import Tokenized
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.huggingface.checkpoint import from_folder, from_hub
from layerprobe.encoders.huggingface.tokens import SAMPLE, SubwordTokenizer
from layerprobe.encoders.request import EncoderRequest

if TYPE_CHECKING:
    from layerprobe.encoders.huggingface.network import HuggingFaceNetwork

_CODE_VERSION = 1  # raise it when a change here alters stored values
_DEFAULTS = {"revision": "main", "max_length": "", "trust_remote_code": "false"}
_WEIGHTS_SHARE = 0.9  # of a card's free memory; batches need the rest


class HuggingFace(Encoder):
    """Layer i is `hidden_states[i]`. An encoder-decoder contributes its encoder."""

    def __init__(
        self, request: EncoderRequest, devices: Sequence[torch.device], precision: torch.dtype
    ) -> None:
        settings = request.settings(_DEFAULTS)
        trust = settings["trust_remote_code"].lower()
        check_choice("trust_remote_code value", trust, ("true", "false"))
        length = settings["max_length"]
        if length and not (length.isdecimal() and int(length) > 0):
            raise LayerprobeError(f"max_length is '{length}'. Give a number of tokens, like 128.")
        folder = request.weights or Path(request.name).expanduser()
        if request.weights or (request.name and folder.is_dir()):
            if settings["revision"] != _DEFAULTS["revision"]:
                raise LayerprobeError(f"{folder} is a folder and has no revisions. Drop revision=.")
            self._checkpoint = from_folder(folder)
            if not (request.weights or folder.is_absolute() or request.name.startswith(".")):
                request = replace(request, name=f"./{request.name}")  # not the hub's namesake
        else:
            self._checkpoint = from_hub(request.name, settings["revision"])
        self._max_length = int(length) if length else None
        self._trust = trust == "true"
        self._devices, self._precision = devices, precision
        self.label = request.label(_DEFAULTS, self._checkpoint.fingerprint)
        self.identity: Mapping[str, object] = {
            "family": "huggingface",
            "code_version": _CODE_VERSION,
            "transformers_major": metadata.version("transformers").split(".")[0],
            "checkpoint": self._checkpoint.fingerprint,
            "max_length": self._max_length,
            "trust_remote_code": self._trust,
        }

    @property
    def anatomy(self) -> Anatomy:
        """Measured on a sample sentence."""
        return Anatomy(self.networks[0].widths)

    @property
    def networks(self) -> Sequence["HuggingFaceNetwork"]:
        """A copy on each device, or one spread over all cards if it fits none alone."""
        return self._loaded[0]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """The text goes in unchanged either way."""
        tokenized = self._loaded[1](texts)
        highest = int(tokenized.tokens.ids.max(initial=0))
        if highest >= self.networks[0].vocabulary_size:
            raise LayerprobeError(
                f"The tokeniser of {self.label} gives '{tokenized.tokens.vocabulary[highest]}' "
                f"(id {highest}), for which the model has no embedding. Use the tokeniser that "
                "the model was trained with, or resize the model's embeddings."
            )
        return tokenized

    @cached_property
    def _loaded(self) -> tuple[list["HuggingFaceNetwork"], SubwordTokenizer]:
        # Importing transformers takes seconds, which a finished job should not pay.
        from layerprobe.encoders.huggingface import loading
        from layerprobe.encoders.huggingface.network import HuggingFaceNetwork

        model, missing = loading.load_model(self._checkpoint, self._precision, self._trust, None)
        tokenizer = loading.load_tokenizer(self._checkpoint, self._trust)
        limit = self._limit(*loading.length_limit(model, tokenizer), tokenizer)
        sample = np.array(tokenizer(SAMPLE, verbose=False)["input_ids"][:limit])
        size = sum(parameter.nbytes for parameter in model.parameters())
        cards = [device for device in self._devices if device.type == "cuda"]
        if any(size > _WEIGHTS_SHARE * free_memory(card) for card in cards):
            notice(f"{self.label} does not fit one card; spreading it with device_map.")
            del model
            budget = {card.index: int(_WEIGHTS_SHARE * free_memory(card)) for card in cards}
            model, missing = loading.load_model(
                self._checkpoint, self._precision, self._trust, budget
            )
            networks = [HuggingFaceNetwork(self.label, model, cards[0], sample, missing)]
        else:
            models = [model, *(deepcopy(model) for _ in self._devices[1:])]
            networks = [
                HuggingFaceNetwork(self.label, copy.to(device), device, sample, missing)
                for copy, device in zip(models, self._devices, strict=True)
            ]
        return networks, SubwordTokenizer(tokenizer, limit)

    def _limit(self, default: int | None, most: int | None, tokenizer: Any) -> int | None:
        if self._max_length is None:
            return default
        least = tokenizer.num_special_tokens_to_add() + 1
        if not least <= self._max_length <= (most or self._max_length):
            allowed = f"from {least} to {most}" if most else f"of {least} or more"
            raise LayerprobeError(
                f"max_length={self._max_length} does not suit this model. Use a value {allowed}."
            )
        return self._max_length
