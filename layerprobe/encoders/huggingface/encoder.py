"""The encoder for Hugging Face models: its options, its identity and its loading."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from layerprobe.core.conversations import Conversation
from layerprobe.core.cuda import release_memory
from layerprobe.core.devices import Hardware
from layerprobe.core.errors import LayerprobeError, check_choice, first_line
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.messages import logger, warn
from layerprobe.core.ragged import Tokenized
from layerprobe.encoders.base import PROMPTS, Encoder
from layerprobe.encoders.huggingface.chats import ChatTokenizer
from layerprobe.encoders.huggingface.checkpoint import from_folder, from_hub
from layerprobe.encoders.huggingface.length_rules import depends_on_length
from layerprobe.encoders.huggingface.sentence_model import OUTPUT
from layerprobe.encoders.huggingface.sources import ModelSources, find_sources
from layerprobe.encoders.huggingface.template import (
    Chat,
    Prompt,
    Template,
    TemplateTokenizer,
    parse_template,
    prompt_length,
    template_overhead,
)
from layerprobe.encoders.huggingface.tokens import SAMPLE, SubwordTokenizer, lower_case
from layerprobe.encoders.long_texts import POLICIES
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.request import EncoderRequest, is_true, max_length

if TYPE_CHECKING:
    from layerprobe.encoders.huggingface.network import HuggingFaceNetwork

_CODE_VERSION = 2  # raise it when a change here alters stored values or the list of layers
_DEFAULTS = {
    "revision": "main",
    "max_length": "",
    "long": "auto",
    "trust_remote_code": "false",
    "template": "auto",
    "query_template": "auto",
    "document_template": "auto",
    "base": "",
    **RANDOM_INIT_DEFAULTS,
}
_ALL_BLOCKS = sys.maxsize


class ResolvedOptions(NamedTuple):
    """An encoder's options with every default filled in: enough to rebuild it for export."""

    sources: ModelSources
    trust_remote_code: bool
    init_seed: int | None
    """The seed of the random weights, or None for the trained ones."""
    tokenizer: Any
    template: Template
    limit: int | None
    """The most tokens that a sentence or window may have, or None for any number."""
    long: str
    """What happens to a longer sentence: 'auto', 'head', 'tail' or 'windows'."""


class _LoadedModel(NamedTuple):
    """All that loading the model produces, cached together so that `unload` frees it."""

    networks: list[HuggingFaceNetwork]
    tokenizer: SubwordTokenizer
    resolved: ResolvedOptions
    warnings: list[str]
    blocks: int
    """How many blocks have their weights, or `_ALL_BLOCKS`."""
    stated_limit: int | None
    """The most tokens in a sentence, as the model and tokeniser state it."""
    positions: int | None
    prompt_tokenizers: dict[str, tuple[SubwordTokenizer, int]]
    """The tokeniser and the prompt's length for 'query' and 'document', once they are needed."""


class HuggingFace(Encoder):
    """An encoder for a transformers model, a sentence-transformers model or a LoRA adapter.

    Layer i is `hidden_states[i]`. An encoder-decoder contributes its encoder. Of a large model,
    only the blocks that `require_layers` asks for are loaded, and to list its layers only one.
    """

    checks_weights = True

    def __init__(self, request: EncoderRequest, hardware: Hardware) -> None:
        settings = request.settings(_DEFAULTS)
        self._trust = is_true(settings, "trust_remote_code")
        self._init_seed = random_init_seed(settings)
        template = parse_template(settings["template"])
        self._max_length = max_length(settings)
        self._long = settings["long"]
        check_choice("long value", self._long, ("auto", *POLICIES))
        folder = request.weights or Path(request.name).expanduser()
        if request.weights or (request.name and folder.is_dir()):
            if settings["revision"] != _DEFAULTS["revision"]:
                raise LayerprobeError(f"{folder} is a folder and has no revisions. Drop revision=.")
            files = from_folder(folder)
            if not (request.weights or folder.is_absolute() or request.name.startswith(".")):
                request = replace(request, name=f"./{request.name}")  # not the hub's namesake
        else:
            files = from_hub(request.name, settings["revision"])
        self._sources = find_sources(files, settings["base"])
        self._sentence = self._sources.sentence
        self._template = template or (self._sentence.template if self._sentence else Template())
        self._prompts: dict[str, Prompt] = {}
        self._unused_prompts: dict[str, str] = {}
        for name in PROMPTS:
            given = parse_template(settings[f"{name}_template"], f"{name}_template")
            self._choose_prompt(name, given or template)
        self._hardware = hardware
        self._required_blocks: int | None = None
        self._memory: int | None = None
        self._whole_because = ""
        self._issued_warnings: set[str] = set()
        self.label = request.label(_DEFAULTS, self._sources.fingerprint)
        versions = [metadata.version("torch").split("+")[0], metadata.version("transformers")]
        self.identity: Mapping[str, object] = {
            "family": "huggingface",
            "code_version": _CODE_VERSION,
            "transformers_major": metadata.version("transformers").split(".")[0],
            "checkpoint": self._sources.fingerprint,
            "max_length": self._max_length,
            "long": self._long,
            "trust_remote_code": self._trust,
            "template": asdict(self._template),
            "random_init": None if self._init_seed is None else [self._init_seed, *versions],
            # Offline, one commit can be read with fewer of its files.
            "sentence_model": self._sentence.summary if self._sentence else None,
        }
        if corrections := self._corrections():
            self.identity = {**self.identity, "corrections": corrections}
        self._log_settings()

    def _choose_prompt(self, name: str, given: Template | Chat | None) -> None:
        """Settle how a 'query' or a 'document' is read: by the `given` template, or the model's."""
        own = self._sentence.prompts[name] if self._sentence else Prompt(Template())
        self._prompts[name] = Prompt(
            given or own.template, None if self._max_length else own.length
        )
        if self._sentence and not given and name in self._sentence.unused_prompts:
            self._unused_prompts[name] = self._sentence.unused_prompts[name]

    def _corrections(self) -> list[str]:
        """Name the fixes that altered only some models' values, and so enter only their keys."""
        config = self._sources.model.read("config.json")
        found = []
        if self._trust and "AutoModel" in (config.get("auto_map") or {}):
            found.append("restored buffers")
        if depends_on_length(config):
            found.append("passes by length")
        return found

    @property
    def opening_warnings(self) -> Sequence[str]:  # type: ignore[override]
        """A warning for each file that was taken to be absent, as the hub could not be asked."""
        checkpoints = (self._sources.model, self._sources.tokenizer, self._sources.adapter)
        return list(
            dict.fromkeys(warning for files in checkpoints if files for warning in files.warnings)
        )

    def load_warnings(self) -> list[str]:
        """Load the model, and return our warnings and those of transformers. Each was issued."""
        return self._loaded.warnings

    def _log_settings(self) -> None:
        """Tell the user of settings that come from the model's files, and of any left unused."""
        if self._sources.adapter and self._init_seed is not None:
            logger.warning(
                f"{self.label} is its base model with random weights, without the adapter."
            )
        if sentence := self._sentence:
            prompt = "none" if self._template == Template() else self._template
            case = ", lower-cased" if sentence.lower_case else ""
            logger.info(
                f"{self.label} is a sentence-transformers model: pooling {sentence.pooling}, "
                f"prompt {prompt}, max_length {self._max_length or sentence.length or 'none'}"
                f"{case}."
            )
            for name in filter(self.prompt_key, PROMPTS):
                logger.info(f"In a search, it reads a {name} as {self._prompts[name].template}.")
            if sentence.unsupported:
                logger.warning(
                    f"It has no layer '{OUTPUT}': we cannot reproduce {sentence.unsupported}."
                )

    @property
    def layer_spec(self) -> LayerSpec:
        """The layers that were found by running a sample sentence."""
        network = self._loaded.networks[0]
        axes = {OUTPUT: SENTENCE} if OUTPUT in network.widths else {}
        pooling = self._sentence.pooling if self._sentence else "mean"
        return LayerSpec(network.widths, axes, pooling, head_counts=network.head_counts)

    @property
    def networks(self) -> Sequence[HuggingFaceNetwork]:
        """A copy on each device, or one spread over all GPUs if it fits none alone."""
        self._required_blocks = self._required_blocks or _ALL_BLOCKS
        if self._loaded.blocks < self._required_blocks:
            del self._loaded
            release_memory()
        return self._loaded.networks

    def require_layers(self, layers: Collection[str] | None, memory: int | None = None) -> None:
        """From now on, load the blocks up to the deepest of `layers`, or all of them for None."""
        numbers = [layer.partition(".")[0] for layer in ([OUTPUT] if layers is None else layers)]
        blocks = [int(number) if number.isdecimal() else _ALL_BLOCKS for number in numbers]
        self._required_blocks, self._memory = max([1, *blocks]), memory

    def unload(self) -> None:
        """Free the weights, and forget which layers were required."""
        super().unload()
        self._required_blocks, self._memory, self._issued_warnings = None, None, set()

    @property
    def resolved(self) -> ResolvedOptions:
        """The options with every default filled in. Reading this loads the model."""
        return self._loaded.resolved

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Tokenise `texts` with the model's tokeniser. `pretokenized` makes no difference."""
        return self._embeddable(self._loaded.tokenizer(texts))

    def tokenize_with_offsets(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Tokenise `texts`, with the offsets that the tokeniser gives."""
        return self._embeddable(self._loaded.tokenizer(texts, offsets=True))

    def tokenize_chats(self, conversations: Sequence[Conversation]) -> Tokenized:
        """Tokenise `conversations` with the model's chat template."""
        tokenize = ChatTokenizer(self._loaded.tokenizer, self.label, self._template)
        return self._embeddable(tokenize(conversations))

    def prompt_key(self, prompt: str) -> str:
        """Return a key for the template and limit of a 'query' or 'document', if they differ."""
        chosen = self._prompts[prompt]
        return "" if chosen == Prompt(self._template) else digest(asdict(chosen))

    def prompt_warnings(self, prompt: str) -> list[str]:
        """Warn of a prompt in the model's files that may be meant for these texts."""
        if prompt not in self._unused_prompts:
            return []
        template = Template(self._unused_prompts[prompt])
        return [
            f"{self.label} has no prompt named '{prompt}', so a {prompt} is read without one, as "
            f"in sentence-transformers. To use its other prompt: --set {prompt}_template={template}"
        ]

    def resolved_for(self, prompt: str) -> ResolvedOptions:
        """Return `resolved`, with the template and limit of a 'query' or a 'document'."""
        loaded, chosen = self._loaded, self._prompts[prompt]
        tokenizer = loaded.resolved.tokenizer
        template = chosen.template.fill(tokenizer)
        fixed = template_overhead(tokenizer, template)
        limit = self._limit(loaded.stated_limit, loaded.positions, fixed, None, chosen.length)
        return loaded.resolved._replace(template=template, limit=limit)

    def tokenize_with_prompt(self, texts: Sequence[str], prompt: str) -> Tokenized:
        """Tokenise `texts` in the template of a 'query' or a 'document'."""
        tokenizers = self._loaded.prompt_tokenizers
        if prompt not in tokenizers:
            resolved = self.resolved_for(prompt)
            if resolved.long == "windows":  # whose size is the network's
                resolved = resolved._replace(limit=self.resolved.limit)
            length = prompt_length(resolved.tokenizer, resolved.template)
            tokenizers[prompt] = _tokenizer_for(resolved), length
        tokenize, length = tokenizers[prompt]
        return replace(self._embeddable(tokenize(texts)), prompt_length=length)

    def _embeddable(self, tokenized: Tokenized) -> Tokenized:
        """Return `tokenized`, or raise if the model has no embedding for one of its tokens."""
        highest = int(tokenized.tokens.ids.max(initial=0))
        if highest >= self._loaded.networks[0].vocabulary_size:
            raise LayerprobeError(
                f"The tokeniser of {self.label} gives '{tokenized.tokens.vocabulary[highest]}' "
                f"(id {highest}), for which the model has no embedding. Use the tokeniser that "
                "the model was trained with, or resize the model's embeddings."
            )
        return tokenized

    @cached_property
    def _loaded(self) -> _LoadedModel:
        """The tokeniser, and the model on its devices: its required blocks, or else all."""
        if self._sources.adapter and self._init_seed is None and not find_spec("peft"):
            raise LayerprobeError(
                f"{self.label} is a LoRA adapter, which needs peft: pip install 'layerprobe[lora]'"
            )
        # Importing transformers takes seconds, which a finished job should not pay.
        from layerprobe.encoders.huggingface.unread_blocks import NeedsAllBlocks

        try:
            return self._load()
        except NeedsAllBlocks as error:
            self._whole_because = str(error)
        # Outside the except block, whose traceback would keep the first model alive.
        logger.info(f"Loading every block of {self.label}, since {self._whole_because}.")
        release_memory()
        return self._load()

    def _load(self) -> _LoadedModel:
        """Load the tokeniser and the model. Raises `NeedsAllBlocks` if fewer will not do."""
        from layerprobe.encoders.huggingface import loading
        from layerprobe.encoders.huggingface.fitting import LoadRequest
        from layerprobe.encoders.huggingface.network import HuggingFaceNetwork
        from layerprobe.encoders.huggingface.sentence_head import SentenceHead
        from layerprobe.encoders.huggingface.unread_blocks import NeedsAllBlocks, copy_to

        warnings: list[str] = []

        def warn_once(warning: str) -> None:
            if warning not in warnings:
                warnings.append(warning)
            if warning not in self._issued_warnings:  # perhaps by a load of fewer blocks
                self._issued_warnings.add(warning)
                warn(warning)

        # The weights download last, so that a cache that has them has the tokeniser too.
        tokenizer = loading.load_tokenizer(self._sources.tokenizer, self._trust, warn_once)
        request = LoadRequest(
            self.label,
            self._hardware.dtype,
            self._hardware.devices,
            self._required_blocks or 1,
            self._memory,
            self._whole_because,
        )
        model, missing, blocks, is_spread = loading.load_model(
            self._sources, request, self._trust, self._init_seed, warn_once
        )
        sentence, head = self._sentence, None
        if sentence and sentence.lower_case and not lower_case(tokenizer):
            warn_once(f"The tokeniser of {self.label} ignores do_lower_case, so case is kept.")
        template = self._template.fill(tokenizer)
        default, positions = loading.length_limit(model, tokenizer)
        limit = self._limit(default, positions, template_overhead(tokenizer, template), warn_once)
        sample = np.array(tokenizer(SAMPLE, verbose=False)["input_ids"][:limit])
        if sentence and not sentence.unsupported and self._long != "windows":
            head = SentenceHead(sentence, prompt_length(tokenizer, template), self._init_seed)

        def build_network(model: Any, device: torch.device) -> HuggingFaceNetwork:
            try:
                return HuggingFaceNetwork(
                    self.label, model, device, sample, positions, missing, deepcopy(head), blocks
                )
            except (NeedsAllBlocks, torch.OutOfMemoryError):
                raise
            except Exception as error:  # a model may raise anything
                if blocks is None:
                    raise
                raise NeedsAllBlocks(f"it fails with fewer ({first_line(error)})") from error

        devices = self._hardware.devices[:1] if is_spread else self._hardware.devices
        models = [model, *(copy_to(model, device) for device in devices[1:])]
        networks = list(map(build_network, models, devices))
        if self._long == "windows":
            for network in networks:
                network.use_windows(self.label, limit)
        resolved = ResolvedOptions(
            self._sources, self._trust, self._init_seed, tokenizer, template, limit, self._long
        )
        tokenize, blocks = _tokenizer_for(resolved), blocks or _ALL_BLOCKS
        return _LoadedModel(networks, tokenize, resolved, warnings, blocks, default, positions, {})

    def _limit(
        self,
        default: int | None,
        most: int | None,
        fixed: int,
        warn_once: Callable[[str], None] | None,
        of_prompt: int | None = None,
    ) -> int | None:
        """Return the most tokens that a sentence may have, or None if there is no limit.

        Args:
            default: The limit that the model and tokeniser state.
            most: The number of positions that the model has.
            fixed: The tokens of each sentence that are special or the template's.
            warn_once: Called if a sentence-transformers model states more than `most`.
            of_prompt: What such a model states for a query or a document, if anything.
        """
        if self._max_length is not None:
            if not fixed < self._max_length <= (most or self._max_length):
                allowed = f"from {fixed + 1} to {most}" if most else f"of {fixed + 1} or more"
                raise LayerprobeError(
                    f"max_length={self._max_length} does not suit {self.label}. "
                    f"Use a value {allowed}."
                )
            return self._max_length
        if self._sentence and (stated := of_prompt or self._sentence.length):
            default = min(stated, most or stated)
            if default < stated and warn_once:
                warn_once(
                    f"{self.label} has positions for only {default} tokens, and is cut there."
                )
        if default is not None and default <= fixed:
            raise LayerprobeError(
                f"The template takes {fixed} of the {default} tokens that {self.label} reads, "
                "which leaves none for the text. Shorten it, or raise max_length."
            )
        return default


def _tokenizer_for(resolved: ResolvedOptions) -> SubwordTokenizer:
    """Return the tokeniser that applies this template and limit."""
    if resolved.template == Template():
        return SubwordTokenizer(resolved.tokenizer, resolved.limit, resolved.long)
    return TemplateTokenizer(resolved.tokenizer, resolved.limit, resolved.template, resolved.long)
