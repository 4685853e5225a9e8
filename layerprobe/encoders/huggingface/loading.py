"""Loading a checkpoint strictly: never a random layer, never an empty tokeniser."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from inspect import signature
from typing import Any

import torch
import transformers
from torch import nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from layerprobe.core.devices import CPU, free_memory
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger
from layerprobe.encoders.huggingface.buffers import marking_buffers, restore_buffers
from layerprobe.encoders.huggingface.checkpoint import Checkpoint, partly_cached
from layerprobe.encoders.huggingface.reading import explained, seeded
from layerprobe.encoders.huggingface.relay import Warn, relayed_warnings
from layerprobe.encoders.huggingface.sentence import NO_LIMIT
from layerprobe.encoders.huggingface.sources import ModelSources
from layerprobe.encoders.huggingface.unused import check_unused

# They share one model type, for which AutoModel always builds the question encoder.
_DPR = ("DPRContextEncoder", "DPRReader")


def load_tokenizer(
    checkpoint: Checkpoint, trust_remote_code: bool, warn: Warn = logger.warning
) -> Any:
    """The checkpoint's tokeniser."""
    checkpoint.find("tokenizer_config.json")  # warns if a cache without the hub lacks it
    with explained(checkpoint), relayed_warnings(checkpoint.source, warn):
        tokenizer = AutoTokenizer.from_pretrained(
            **checkpoint.location, trust_remote_code=trust_remote_code
        )
    # Without vocabulary files the library builds a tokeniser that maps every word to [UNK].
    if len(set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab())) < 2:
        if checkpoint.revision is not None and (failure := checkpoint.hub_failure()):
            raise partly_cached(checkpoint.source, "its tokeniser has no vocabulary", failure)
        raise LayerprobeError(
            f"{checkpoint.folder} has no tokeniser vocabulary, such as tokenizer.json. "
            "Save the tokeniser there with tokenizer.save_pretrained."
        )
    return tokenizer


def _pretrained(
    checkpoint: Checkpoint, trust_remote_code: bool, twin: int | None, **options: Any
) -> Any:
    """The whole model and the library's report on its weights."""
    trust: dict[str, Any] = {"trust_remote_code": trust_remote_code}
    config = AutoConfig.from_pretrained(**checkpoint.location, **trust)
    if twin is not None:
        with seeded(twin):
            drawn = AutoModel.from_config(config, dtype=torch.float32, **trust)
        # Loaded like trained weights: a cast would also round what the library keeps in float32.
        load = partial(
            type(drawn).from_pretrained, None, config=drawn.config, state_dict=drawn.state_dict()
        )
    elif config.architectures and config.architectures[0] in _DPR:
        load = partial(
            getattr(transformers, config.architectures[0]).from_pretrained, **checkpoint.location
        )
    else:
        load = partial(AutoModel.from_pretrained, **checkpoint.location, **trust)
    is_registered = not type(config).__module__.startswith("transformers.")
    has_own_code = is_registered or "AutoModel" in (getattr(config, "auto_map", None) or {})
    with marking_buffers() if has_own_code else nullcontext():
        model, report = load(**options)
    if has_own_code:
        restore_buffers(checkpoint.source, model, report["missing_keys"])
    return model, report


def _text_encoder(whole: Any) -> Any:
    """The part of a model that gives a vector for each token of a text."""
    if whole.config.model_type == "dpr":  # it wraps a BERT, and returns only the pooled vector
        return next(each for each in whole.modules() if isinstance(each, transformers.BertModel))
    # A checkpoint saved from the encoder alone says that it is no encoder-decoder. Funnel has
    # modules of the same names, but they are two stages of one encoder.
    has_halves = {"encoder", "decoder"} <= set(whole._modules) and (
        "input_ids" in signature(whole.encoder.forward).parameters
    )
    return whole.get_encoder() if whole.config.is_encoder_decoder or has_halves else whole


def load_model(
    sources: ModelSources,
    precision: torch.dtype,
    trust_remote_code: bool,
    twin: int | None,
    gpus: Mapping[int, int] | None,
    warn: Warn = logger.warning,
) -> tuple[Any, list[str]]:
    """The model, or an encoder-decoder's encoder, and the names of weights that it lacks.

    Those weights are set to NaN, so that a layer that uses one cannot pass for a trained layer.
    Others, such as a pooler, are often absent and harmless. With `GPUs`, the bytes allowed on
    each, the model is spread over them, and what is left over waits in host memory. With
    `twin`, the weights are drawn from that seed instead of being read. Weights that the
    encoder should use, but has no place for, are an error.
    """
    checkpoint = sources.model
    spread: dict[str, Any] = {}
    if gpus:
        if not find_spec("accelerate"):
            raise LayerprobeError(
                "The model does not fit one GPU. Use --precision bf16, or run "
                "`pip install accelerate` so that it can be spread over several."
            )
        spread = {"device_map": "auto", "max_memory": {**gpus, "cpu": free_memory(CPU)}}
    with (
        explained(checkpoint),
        relayed_warnings(checkpoint.source, warn),
        torch.random.fork_rng(devices=[]),
    ):
        whole, report = _pretrained(
            checkpoint,
            trust_remote_code,
            twin,
            dtype=precision,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **spread,
        )
    model = _text_encoder(whole)
    check_unused(checkpoint, whole, model, report["unexpected_keys"], warn)
    for name, found, expected in sorted(report["mismatched_keys"]):
        raise LayerprobeError(
            f"{checkpoint.folder}: weight {name} has shape {tuple(found)}, but config.json calls "
            f"for {tuple(expected)}. Use the config.json that was saved with these weights."
        )
    tensors = whole.state_dict(keep_vars=True)
    lacking = {name: tensors[name] for name in report["missing_keys"] if name in tensors}
    if sources.adapter and twin is None:
        from layerprobe.encoders.huggingface.adapter import attach  # peft is optional

        lacking |= attach(sources.adapter, whole)
    model.config.use_cache = False
    model.eval().requires_grad_(False)
    own = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
    missing = sorted(name for name, tensor in lacking.items() if id(tensor) in own)
    for name in missing:
        if lacking[name].is_floating_point():
            lacking[name].data.fill_(torch.nan)
    return model, missing


def length_limit(model: nn.Module, tokenizer: Any) -> tuple[int | None, int | None]:
    """The tokens that a sentence gets by default, and the most that the model can take."""
    config: Any = model.config
    positions = getattr(config, "max_position_embeddings", None)
    if not positions or positions < 0:
        positions = None
    for name, module in model.named_modules():
        # RoBERTa numbers its positions from after the padding index.
        is_table = isinstance(module, nn.Embedding) and module.num_embeddings == positions
        if is_table and "position" in name and module.padding_idx is not None:
            positions -= module.padding_idx + 1
            break
    limits = [limit for limit in (positions, tokenizer.model_max_length) if limit]
    return min((int(limit) for limit in limits if limit < NO_LIMIT), default=None), positions
