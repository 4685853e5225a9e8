"""Reading a sentence-transformers model's settings, without that package."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lazy import torch
from layerprobe.encoders.base import PROMPTS
from layerprobe.encoders.huggingface.checkpoint import Checkpoint
from layerprobe.encoders.huggingface.template import Chat, Prompt, Template

OUTPUT = "output"
NO_LIMIT = 1_000_000  # tokenisers without a limit claim an astronomical one


class _PoolingMode(NamedTuple):
    """One of the library's pooling modes: its flag in old files, and our nearest pooling."""

    flag: str
    pooling: str


# In the order in which old files concatenate them.
_MODES = {
    "cls": _PoolingMode("cls_token", "first"),
    "max": _PoolingMode("max_tokens", "max"),
    "mean": _PoolingMode("mean_tokens", "mean"),
    "mean_sqrt_len_tokens": _PoolingMode("mean_sqrt_len_tokens", "mean"),
    "weightedmean": _PoolingMode("weightedmean_tokens", "weighted-mean"),
    "lasttoken": _PoolingMode("lasttoken", "last"),
}
_OLD_NAMES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_AFTER_POOLING = ("Dense", "LayerNorm", "Normalize", "Dropout")
# Settings of the Transformer module that we apply, or that `encode` does not use.
_UNDERSTOOD = {
    *("max_seq_length", "do_lower_case", "transformer_task", "modality_config"),
    *("module_output_name", "processing_kwargs", "unpad_inputs", "query_length", "document_length"),
}


class ModuleEntry(NamedTuple):
    """One module of a sentence-transformers model, as modules.json lists it."""

    kind: str
    """The name of one of the library's own classes, or the whole path of any other."""
    files: Checkpoint
    config: Mapping[str, Any]


@dataclass(frozen=True)
class SentenceModel:
    """The settings by which `SentenceTransformer.encode` turns a text into a vector."""

    modules: Sequence[ModuleEntry]
    """Its modules in order. The transformer comes first."""
    template: Template | Chat
    length: int | None
    """The most tokens that it reads, or None for any number."""
    lower_case: bool
    modes: Sequence[str]
    """The library's names of the poolings that it concatenates."""
    truncate_dim: int | None
    unsupported: str | None
    """What keeps us from reproducing it, if anything."""
    prompts: Mapping[str, Prompt]
    """How `encode_query` and `encode_document` read a text, under 'query' and 'document'."""
    unused_prompts: Mapping[str, str]
    """For those of the two that have no prompt, the text of one that may be meant for them."""

    @property
    def pooling(self) -> str:
        """The nearest `--pooling` to its modes."""
        nearest = [_MODES[mode].pooling for mode in self.modes if mode in _MODES]
        return "+".join(dict.fromkeys(nearest)) or "mean"

    @property
    def summary(self) -> dict[str, object]:
        """The settings from optional files, other than the prompt. They enter the store's key."""
        return {
            "length": self.length,
            "lower_case": self.lower_case,
            "truncate_dim": self.truncate_dim,
            "obstacle": self.unsupported,  # the keys of existing stores have this spelling
        }


def read_sentence_model(files: Checkpoint) -> SentenceModel | None:
    """Read a checkpoint's sentence-transformers settings; None if it has no modules.json."""
    entries = files.read("modules.json", list)
    try:
        return _parse(files, [_read_entry(files, entry) for entry in entries]) if entries else None
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise LayerprobeError(
            f"The sentence-transformers settings in {files.folder} are malformed ({error!r}). "
            "Check modules.json and the files that it names, or save the model again."
        ) from error


def activation(config: Mapping[str, Any]) -> type[torch.nn.Module] | None:
    """Return the class of a Dense module's activation, or None if it is not one of torch's."""
    path = config.get("activation_function", "torch.nn.Tanh")
    found = (
        getattr(torch.nn, path.rpartition(".")[2], None) if path.startswith("torch.nn.") else None
    )
    return found if isinstance(found, type) and issubclass(found, torch.nn.Module) else None


def _read_entry(files: Checkpoint, entry: Mapping[str, str]) -> ModuleEntry:
    """Read one entry of modules.json, with its module's configuration."""
    path, kind = PurePosixPath(entry["path"]), entry["type"]
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{path} lies outside the model")
    files = files.within("/".join(path.parts))
    if kind.startswith("sentence_transformers."):
        kind = kind.rpartition(".")[2]
    if kind in ("Pooling", "Dense", "LayerNorm"):
        files.require("config.json")
    config = files.read("config.json") if kind in ("Pooling", *_AFTER_POOLING) else {}
    return ModuleEntry(kind, files, config)


def _parse(files: Checkpoint, modules: list[ModuleEntry]) -> SentenceModel:
    """Gather the settings from the model's own configuration and from that of its modules."""
    model_config, first = files.read("config_sentence_transformers.json"), modules[0].files
    names = (f"sentence_{name}_config.json" for name in _OLD_NAMES)
    transformer_config: dict[str, Any] = next(filter(None, map(first.read, names)), {})
    texts = {name: str(text or "") for name, text in (model_config.get("prompts") or {}).items()}
    default_name = model_config.get("default_prompt_name")
    default = texts[default_name] if default_name else ""
    # The library gives every model the prompts 'query' and 'document', empty unless it has its
    # own. So it never falls back on the default prompt, or on 'passage' as its manual says.
    prompts = {
        name: Prompt(
            _template(texts.get(name, ""), transformer_config),
            transformer_config.get(f"{name}_length"),
        )
        for name in PROMPTS
    }
    others = {"query": default, "document": texts.get("passage") or texts.get("corpus") or default}
    if default == texts.get("query") and others["document"] == default:
        others["document"] = ""  # that default is meant for queries
    length = transformer_config.get("max_seq_length")
    if length is None:
        limits = (
            first.read("tokenizer_config.json").get("model_max_length"),
            first.read("config.json").get("max_position_embeddings"),
        )
        length = min((limit for limit in limits if limit and limit > 0), default=NO_LIMIT)
    modes = next((_modes(entry.config) for entry in modules if entry.kind == "Pooling"), [])
    return SentenceModel(
        modules,
        _template(default, transformer_config),
        int(length) if length < NO_LIMIT else None,
        bool(transformer_config.get("do_lower_case")),
        modes,
        model_config.get("truncate_dim"),
        _unsupported_setting(model_config, transformer_config)
        or _unsupported_module(modules, modes),
        prompts,
        {name: text for name, text in others.items() if text and not texts.get(name)},
    )


def _template(prompt: str, transformer_config: Mapping[str, Any]) -> Template | Chat:
    """Return the template that puts `prompt` before a text, or makes it the system's turn."""
    modalities = transformer_config.get("modality_config", {})
    if "message" not in modalities:
        return Template(prompt)
    options = transformer_config.get("processing_kwargs", {}).get("chat_template", {})
    return Chat(prompt, options, modalities["message"].get("format") == "structured")


def _modes(config: Mapping[str, Any]) -> list[str]:
    """Return a Pooling module's modes, from either format of its configuration."""
    flagged = [mode for mode, (flag, _) in _MODES.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    return [modes] if isinstance(modes, str) else list(modes)


def _unsupported_setting(model_config: Mapping[str, Any], config: Mapping[str, Any]) -> str | None:
    """Name a setting of the model or its Transformer module that we cannot reproduce, if any."""
    if model_config.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        return f"a {model_config['model_type']}"
    modalities = config.get("modality_config", {})
    call = modalities.get("message") or modalities.get("text") or {}
    processing = config.get("processing_kwargs", {})
    sizes = {"padding", "truncation", "max_length", "restore_suffix"}
    unusual = {
        "transformer_task": config.get("transformer_task") not in (None, "feature-extraction"),
        "module_output_name": config.get("module_output_name") not in (None, "token_embeddings"),
        "modality_config": call.get("method") not in (None, "forward")
        or call.get("method_output_name", "last_hidden_state") != "last_hidden_state",
        "processing_kwargs": processing.get("text")
        or processing.get("common")
        or sizes & set(processing.get("chat_template", {})),
        **{key: value for key, value in config.items() if key not in _UNDERSTOOD},
    }
    return next((f"the transformer's setting {key}" for key, on in unusual.items() if on), None)


def _unsupported_module(modules: Sequence[ModuleEntry], modes: Sequence[str]) -> str | None:
    """Name a module or pooling mode that we cannot reproduce, if any."""
    allowed = {0: ("Transformer",), 1: ("Pooling",)}
    for position, (kind, _, config) in enumerate(modules):
        if kind not in allowed.get(position, _AFTER_POOLING):
            return f"module {position}, {kind}"
        for key in ("module_input_name", "module_output_name"):
            if config.get(key) not in (None, "sentence_embedding"):
                return f"a {kind} module on {config[key]}"
        if kind == "Dense" and activation(config) is None:
            return f"the activation {config['activation_function']}"
    if not modes:
        return "a model without a Pooling module"
    return next((f"the pooling mode {mode}" for mode in modes if mode not in _MODES), None)
