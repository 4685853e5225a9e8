"""Loading a model and tokeniser with transformers, refusing missing or mismatched parts."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.messages import logger
from layerprobe.encoders.huggingface.buffers import mark_unset_buffers, restore_buffers
from layerprobe.encoders.huggingface.checkpoint import Checkpoint, partly_cached_error
from layerprobe.encoders.huggingface.fitting import LoadRequest
from layerprobe.encoders.huggingface.library_warnings import Warn, forward_warnings
from layerprobe.encoders.huggingface.placement import NeedsSpreading, Placement
from layerprobe.encoders.huggingface.reading import explain_failures
from layerprobe.encoders.huggingface.sentence_model import NO_LIMIT
from layerprobe.encoders.huggingface.sources import ModelSources
from layerprobe.encoders.huggingface.unread_blocks import (
    NeedsAllBlocks,
    add_placeholders,
    random_placeholders,
)
from layerprobe.encoders.huggingface.unused_weights import check_unused
from layerprobe.encoders.random_init import seeded

# They share one model type, for which AutoModel always builds the question encoder.
_DPR = ("DPRContextEncoder", "DPRReader")


class LoadedWeights(NamedTuple):
    """A model, or an encoder-decoder's encoder, with any adapter attached."""

    model: Any
    missing: list[str]
    """The names of the weights that the checkpoint lacks.

    They are set to NaN, so that a layer that uses one cannot pass for a trained layer. Others, such
    as a pooler's, are often absent and harmless.
    """
    blocks: int | None
    """How many of its blocks were read, or None if all were. The others have placeholders."""
    is_spread: bool
    """Whether it lies on several devices. If not, it is on the first that was asked for."""


def load_tokenizer(
    checkpoint: Checkpoint, trust_remote_code: bool, warn: Warn = logger.warning
) -> Any:
    """Load the checkpoint's tokeniser. One without a vocabulary is an error."""
    checkpoint.find("tokenizer_config.json")  # warns if a cache without the hub lacks it
    with explain_failures(checkpoint), forward_warnings(checkpoint.source, warn):
        tokenizer = AutoTokenizer.from_pretrained(
            **checkpoint.location, trust_remote_code=trust_remote_code
        )
    # Without vocabulary files the library builds a tokeniser that maps every word to [UNK].
    if len(set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab())) < 2:
        if checkpoint.revision is not None and (failure := checkpoint.hub_failure()):
            raise partly_cached_error(checkpoint.source, "its tokeniser has no vocabulary", failure)
        raise LayerprobeError(
            f"{checkpoint.folder} has no tokeniser vocabulary, such as tokenizer.json. "
            "Save the tokeniser there with tokenizer.save_pretrained."
        )
    return tokenizer


def _pretrained(
    checkpoint: Checkpoint,
    trust_remote_code: bool,
    init_seed: int | None,
    placement: Placement | None,
    **options: Any,
) -> Any:
    """Load the model, and return it with the library's report on its weights."""
    trust: dict[str, Any] = {"trust_remote_code": trust_remote_code}
    config = AutoConfig.from_pretrained(**checkpoint.location, **trust)
    if init_seed is not None:
        if placement and (empty := _without_values(config, trust_remote_code)):
            placement.check_drawing(empty)
        with seeded(init_seed):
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
    with (
        mark_unset_buffers() if has_own_code else nullcontext(),
        placement.applied() if placement else nullcontext(),
    ):
        model, report = load(**options)
    if has_own_code:
        restore_buffers(checkpoint.source, model, report["missing_keys"])
    return model, report


def _without_values(config: Any, trust_remote_code: bool) -> Any:
    """Build a model on the meta device, or return None if its constructor needs values."""
    try:
        with torch.device("meta"):
            return AutoModel.from_config(deepcopy(config), trust_remote_code=trust_remote_code)
    except RuntimeError:
        return None


def _text_encoder(whole: Any) -> Any:
    """Return the part of a model that gives a vector for each token of a text."""
    if whole.config.model_type == "dpr":  # it wraps a BERT, and returns only the pooled vector
        return next(part for part in whole.modules() if isinstance(part, transformers.BertModel))
    # A checkpoint saved from the encoder alone says that it is no encoder-decoder. Funnel has
    # modules of the same names, but they are two stages of one encoder.
    has_halves = {"encoder", "decoder"} <= set(whole._modules) and (
        "input_ids" in signature(whole.encoder.forward).parameters
    )
    return whole.get_encoder() if whole.config.is_encoder_decoder or has_halves else whole


def load_model(
    sources: ModelSources,
    request: LoadRequest,
    trust_remote_code: bool,
    init_seed: int | None,
    warn: Warn = logger.warning,
) -> LoadedWeights:
    """Load at least the blocks that `request` asks for, if they fit the memory.

    The names and shapes of all weights are checked, also of those that are not read. Saved weights
    that the encoder should use, but has no parameter for, are an error. Raises `NeedsAllBlocks` if
    loading fails without some.

    Args:
        sources: The model's files.
        request: How much to load, at what precision and where.
        trust_remote_code: Whether code that comes with the model may run.
        init_seed: If set, the weights are drawn from this seed instead of being read.
        warn: Called with each warning.
    """
    if init_seed is not None:  # a block's values depend on all the draws before them
        request = replace(request, whole_because="random weights are drawn whole, in float32")
    checkpoint, device = sources.model, request.devices[0]
    placement, max_memory = Placement(request, _text_encoder), None
    load = partial(
        _pretrained,
        checkpoint,
        trust_remote_code,
        init_seed,
        dtype=request.precision,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    try:
        with (
            explain_failures(checkpoint),
            forward_warnings(checkpoint.source, warn),
            torch.random.fork_rng(devices=[]),
        ):
            try:
                whole, report = load(placement)
            except NeedsSpreading as needs:
                max_memory = needs.max_memory
            if max_memory:  # outside the except block, whose traceback holds any drawn weights
                whole, report = load(None, device_map="auto", max_memory=max_memory)
    except LayerprobeError as error:
        if placement.has_unread:
            raise NeedsAllBlocks(f"loading fewer fails ({first_line(error)})") from error
        raise
    if placement.has_unread:
        add_placeholders(whole, device)
    model = _text_encoder(whole)
    check_unused(checkpoint, whole, model, report["unexpected_keys"], warn)
    if report["mismatched_keys"]:
        name, found, expected = min(report["mismatched_keys"])
        raise LayerprobeError(
            f"{checkpoint.folder}: weight {name} has shape {tuple(found)}, but config.json calls "
            f"for {tuple(expected)}. Use the config.json that was saved with these weights."
        )
    tensors = whole.state_dict(keep_vars=True)
    lacking = {name: tensors[name] for name in report["missing_keys"] if name in tensors}
    if sources.adapter and init_seed is None:
        from layerprobe.encoders.huggingface.adapter import attach  # peft is optional

        with random_placeholders(whole):  # some adapters begin from the base model's weights
            lacking |= attach(sources.adapter, whole)
    model.config.use_cache = False
    model.eval().requires_grad_(False)
    in_encoder = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
    missing = sorted(name for name, tensor in lacking.items() if id(tensor) in in_encoder)
    for name in missing:
        if lacking[name].is_floating_point():
            lacking[name].data.fill_(torch.nan)
    if not max_memory:
        model.to(device)  # its buffers, and on MPS its weights
    return LoadedWeights(model, missing, placement.blocks, bool(max_memory))


def length_limit(model: nn.Module, tokenizer: Any) -> tuple[int | None, int | None]:
    """Return the default limit on a sentence's tokens, and the most that the model can take.

    Either is None if the model states none.
    """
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
