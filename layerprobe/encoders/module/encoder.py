"""The encoder for a torch module that the caller has loaded, or that a plugin builds."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from importlib.metadata import EntryPoint
from inspect import Parameter, signature
from typing import Any

from tokenizers import Tokenizer
from torch import nn

from layerprobe.core import plugins
from layerprobe.core.conversations import Conversation
from layerprobe.core.devices import Hardware
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.ragged import Tokenized
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.huggingface.chats import ChatTokenizer
from layerprobe.encoders.huggingface.template import Chat
from layerprobe.encoders.huggingface.tokens import SubwordTokenizer
from layerprobe.encoders.module.network import ModuleNetwork
from layerprobe.encoders.module.tokens import FunctionTokenizer
from layerprobe.encoders.module.weights import (
    frozen_copy,
    structure,
    untrained_copy,
    weights_digest,
)
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.request import EncoderRequest, LiveModule, max_length

_CODE_VERSION = 1  # raise it when a change here alters stored values
_DEFAULTS = {"max_length": "", **RANDOM_INIT_DEFAULTS}
_SAMPLE = "the old man said that it was not a good day to go"


class ModuleEncoder(Encoder):
    """An encoder whose layers are a torch module's submodules, under their own names."""

    loads_on_opening = True

    def __init__(self, live: LiveModule, request: EncoderRequest, hardware: Hardware) -> None:
        settings = request.settings(_DEFAULTS)
        if request.weights is not None:
            raise LayerprobeError("A live module brings its own weights. Leave `weights` out.")
        length = max_length(settings)
        self._name, self._hardware = request.name, hardware
        self._tokenize = _tokenizer(live, length)
        seed = random_init_seed(settings)
        self._module = live.module if seed is None else untrained_copy(live.module, seed)
        self._keys: dict[str, str] = {}
        self.identity: Mapping[str, object] = {
            "family": "module",
            "code_version": _CODE_VERSION,
            "weights_sha256": weights_digest(self._module),
            "structure": digest(structure(live.module)),
            "sample_outputs": self.networks[0].fingerprint,
            "max_length": length,
        }
        self.label = f"{request.label(_DEFAULTS, '')}@id={digest(self.identity)[:8]}"

    @property
    def layer_spec(self) -> LayerSpec:
        """The submodules that gave a vector for each token or sentence of a sample."""
        return self.networks[0].layer_spec

    @cached_property
    def networks(self) -> Sequence[ModuleNetwork]:
        """A copy of the module on each device."""
        sample = self._tokenize([_SAMPLE]).tokens.ids
        if not len(sample):
            raise LayerprobeError(f"The tokeniser gives no id for '{_SAMPLE}'. Check it.")
        return [
            ModuleNetwork(
                self._name,
                frozen_copy(self._module).to(device, self._hardware.dtype),
                device,
                sample,
            )
            for device in self._hardware.devices
        ]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Tokenise `texts` with the module's tokeniser. `pretokenized` makes no difference."""
        return self._tokenize(texts)

    def tokenize_with_offsets(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Tokenise `texts`, with the offsets that a Hugging Face tokeniser gives."""
        if not isinstance(self._tokenize, SubwordTokenizer):
            return super().tokenize_with_offsets(texts, pretokenized)
        return self._tokenize(texts, offsets=True)

    def tokenize_chats(self, conversations: Sequence[Conversation]) -> Tokenized:
        """Tokenise `conversations` with the chat template of a Hugging Face tokeniser."""
        if not isinstance(self._tokenize, SubwordTokenizer):
            return super().tokenize_chats(conversations)
        return ChatTokenizer(self._tokenize, self.label, Chat())(conversations)

    def chat_key(self) -> str:
        """Return a digest of the chat template and of the special tokens that it may write."""
        if not isinstance(self._tokenize, SubwordTokenizer):
            return ""
        tokenizer = self._tokenize.tokenizer
        template = getattr(tokenizer, "chat_template", None)
        return digest([template, tokenizer.special_tokens_map, tokenizer.get_added_vocab()])

    def text_key(self, rows: Sequence[str], rows_digest: str) -> str:
        """Return a digest of the tokens of `rows`, since a live tokeniser has no files to hash."""
        if rows_digest not in self._keys:
            text = self._tokenize(list(dict.fromkeys(rows)))
            arrays = (text.tokens.ids, text.tokens.lengths, text.special)
            self._keys[rows_digest] = digest([array.tolist() for array in arrays])
        return self._keys[rows_digest]


def _tokenizer(live: LiveModule, limit: int | None) -> Callable[[Sequence[str]], Tokenized]:
    """Wrap the caller's tokeniser, of any supported kind, as a function of a list of texts."""
    tokenizer = live.tokenizer
    if isinstance(tokenizer, Tokenizer):
        from transformers import PreTrainedTokenizerFast

        tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    if hasattr(tokenizer, "model_max_length"):
        from layerprobe.encoders.huggingface.loading import length_limit

        if limit is None and hasattr(live.module, "config"):
            limit, _ = length_limit(live.module, tokenizer)
        return SubwordTokenizer(deepcopy(tokenizer), limit)
    if not callable(tokenizer):
        raise LayerprobeError(
            "A live module needs tokenizer=: a Hugging Face tokeniser, or a function from a "
            "string to a list of ids."
        )
    return FunctionTokenizer(tokenizer, limit)


def from_plugin(entry: EntryPoint, request: EncoderRequest, hardware: Hardware) -> Encoder:
    """Open a plugin's encoder.

    The entry point is a function that returns a module and its tokeniser. Its keyword arguments are
    the encoder's options, and get their values as strings.
    """
    factory = plugins.load(entry)
    parameters = signature(factory).parameters
    defaults = {
        name: "" if parameter.default in (Parameter.empty, None) else str(parameter.default)
        for name, parameter in parameters.items()
    }
    request.settings({**defaults, **_DEFAULTS})
    arguments: dict[str, Any] = {k: v for k, v in request.options.items() if k in parameters}
    options = {key: value for key, value in request.options.items() if key not in arguments}
    name = replace(request, weights=None, options=arguments).label(defaults, "")
    if request.weights is not None:
        arguments["weights"] = request.weights
    try:
        module, tokenizer = factory(**arguments)
        if not isinstance(module, nn.Module):
            raise TypeError("it must return a torch module and a tokeniser")
    except Exception as error:  # another package's code may raise anything
        raise LayerprobeError(
            f"Encoder {request.name}, from {plugins.origin(entry)}, failed: {first_line(error)}. "
            "Check its options, or tell its authors."
        ) from error
    return ModuleEncoder(
        LiveModule(module, tokenizer), EncoderRequest(name, None, options), hardware
    )
