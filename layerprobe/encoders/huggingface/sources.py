"""Finding the files of a model's weights, tokeniser, adapter and sentence-transformers modules."""

from dataclasses import dataclass, replace

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.encoders.huggingface.checkpoint import Checkpoint, NoSuchModel, locate
from layerprobe.encoders.huggingface.sentence_model import SentenceModel, read_sentence_model

ADAPTER_CONFIG = "adapter_config.json"
_WHOLE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class ModelSources:
    """The checkpoints that together make up one model.

    For a plain model, `model` and `tokenizer` are the same and there is nothing else.
    """

    model: Checkpoint
    tokenizer: Checkpoint
    adapter: Checkpoint | None
    sentence: SentenceModel | None
    fingerprint: str
    """A commit or hash that covers them all."""


def find_sources(files: Checkpoint, base: str) -> ModelSources:
    """Return the sources of the model in `files`, by reading its configuration files.

    For an adapter they include its base model. `base`, unless empty, overrides the one that the
    adapter names.
    """
    direct = _direct_sources(files)
    if direct.adapter is None:
        if base:
            raise LayerprobeError(
                f"{files.source} has no {ADAPTER_CONFIG}, so it takes no base=. Drop that option, "
                "or give it to the adapter alone: ADAPTER@base=NAME."
            )
        return direct
    base_sources = _base(direct.adapter, base)
    has_tokenizer = direct.adapter.find("tokenizer_config.json") is not None
    return replace(
        direct,
        model=base_sources.model,
        tokenizer=direct.tokenizer if has_tokenizer else base_sources.tokenizer,
        sentence=direct.sentence or base_sources.sentence,
        fingerprint=digest([direct.fingerprint, base_sources.fingerprint]),
    )


def _direct_sources(files: Checkpoint) -> ModelSources:
    """Return the sources that lie in `files` itself, without an adapter's base model."""
    sentence = read_sentence_model(files)
    modules = sentence.modules if sentence else []
    model = modules[0].files if modules else files
    adapter = model if model.find(ADAPTER_CONFIG) else None
    if (
        adapter is None
        and modules
        and modules[0].kind != "Transformer"
        and not model.find("config.json")
    ):
        raise LayerprobeError(
            f"{files.source} begins with a {modules[0].kind} module, not a transformer, so it has "
            "no layers to probe. Choose another model."
        )
    if adapter is None:
        model.require("config.json")
    fingerprint = files.fingerprint(entry.files.subfolder for entry in modules)
    return ModelSources(model, model, adapter, sentence, fingerprint)


def _base(adapter: Checkpoint, chosen: str) -> ModelSources:
    """Return the sources of an adapter's base model: `chosen`, or else the one that it names."""
    config, config_path = adapter.read(ADAPTER_CONFIG), adapter.folder / ADAPTER_CONFIG
    advice = "Name the model that it was trained on: --set base=NAME_OR_FOLDER."
    if config.get("peft_type") != "LORA" or config.get("alora_invocation_tokens"):
        kind = "activated LoRA" if config.get("peft_type") == "LORA" else config.get("peft_type")
        raise LayerprobeError(
            f"{config_path} describes an adapter of type {kind}, and only LoRA is supported. "
            "If peft can merge it (merge_and_unload), save the result and name that folder."
        )
    has_full_weights = any(
        path for pattern in _WHOLE_WEIGHTS for path in adapter.folder.glob(pattern)
    )
    if has_full_weights and adapter.revision is None and not chosen:
        raise LayerprobeError(
            f"{adapter.folder} holds both an adapter and a whole model's weights, which may or may "
            "not include it. Move one of them to another folder."
        )
    name = chosen or config.get("base_model_name_or_path")
    if not name:
        raise LayerprobeError(f"{config_path} names no base model. {advice}")
    revision = None if chosen else config.get("revision")
    try:
        sources = _direct_sources(locate(name, revision or "main"))
    except NoSuchModel as error:
        raise LayerprobeError(
            f"Could not find '{name}', the base model of {adapter.source}. {error} {advice}"
        ) from error
    if sources.adapter is not None:
        raise LayerprobeError(f"{name}, the base of {adapter.source}, is an adapter too. {advice}")
    return sources
