"""Loading a checkpoint strictly: never a random layer, never an empty tokeniser."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError, safe_open
from torch import nn
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging

from layerprobe.core.console import notice
from layerprobe.core.devices import CPU, free_memory
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.encoders.huggingface.checkpoint import Checkpoint, gated

_NO_LIMIT = 1_000_000  # tokenisers without a limit claim an astronomical one


@contextmanager
def _loading(checkpoint: Checkpoint) -> Iterator[None]:
    """Silence the library's load report, which we act on ourselves, and explain its failures."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except (LayerprobeError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # its parsers and unpicklers raise a dozen unrelated types
        raise _explain(checkpoint, error) from error
    finally:
        logging.set_verbosity(verbosity)


def _explain(checkpoint: Checkpoint, error: Exception) -> LayerprobeError:
    if isinstance(error.__cause__, GatedRepoError):
        return gated(checkpoint.source)
    if "trust_remote_code" in str(error):
        return LayerprobeError(
            f"{checkpoint.source} needs to run code of its own. If you trust that code, add "
            "--set trust_remote_code=true."
        )
    for path in sorted(checkpoint.folder.iterdir()):
        try:
            if path.suffix == ".safetensors":
                safe_open(path, "pt")
            elif path.suffix == ".json":
                json.loads(path.read_bytes())
            elif path.match("pytorch_model*.bin"):
                torch.load(path, map_location="meta", weights_only=True)
        except (SafetensorError, ValueError, OSError, RuntimeError, EOFError) as damage:
            return LayerprobeError(
                f"{path} is truncated or damaged ({first_line(damage)}). "
                "Delete it, then download or save the model again."
            )
    return LayerprobeError(
        f"Could not load {checkpoint.source}: {first_line(error)}. Check that {checkpoint.folder} "
        "holds the whole model and its tokeniser, and that transformers is new enough for it."
    )


def load_tokenizer(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """The checkpoint's tokeniser."""
    with _loading(checkpoint):
        tokenizer = AutoTokenizer.from_pretrained(
            checkpoint.source, revision=checkpoint.revision, trust_remote_code=trust_remote_code
        )
    # Without vocabulary files the library builds a tokeniser that maps every word to [UNK].
    if len(set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab())) < 2:
        raise LayerprobeError(
            f"{checkpoint.folder} has no tokeniser vocabulary, such as tokenizer.json. "
            "Save the tokeniser there with tokenizer.save_pretrained."
        )
    return tokenizer


def load_model(
    checkpoint: Checkpoint,
    precision: torch.dtype,
    trust_remote_code: bool,
    cards: Mapping[int, int] | None,
) -> tuple[Any, list[str]]:
    """The model, or an encoder-decoder's encoder, and the names of weights that it lacks.

    Those weights are set to NaN, so that a layer that uses one cannot pass for a trained layer.
    Others, such as a pooler, are often absent and harmless. With `cards`, the bytes allowed on
    each, the model is spread over them, and what is left over waits in host memory.
    """
    spread: dict[str, Any] = {}
    if cards:
        if not find_spec("accelerate"):
            raise LayerprobeError(
                "The model does not fit one card. Use --precision bf16, or run "
                "`pip install accelerate` so that it can be spread over several."
            )
        spread = {"device_map": "auto", "max_memory": {**cards, "cpu": free_memory(CPU)}}
    with _loading(checkpoint):
        whole, report = AutoModel.from_pretrained(
            checkpoint.source,
            revision=checkpoint.revision,
            dtype=precision,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **spread,
        )
    for name, found, expected in sorted(report["mismatched_keys"]):
        raise LayerprobeError(
            f"{checkpoint.folder}: weight {name} has shape {tuple(found)}, but config.json calls "
            f"for {tuple(expected)}. Use the config.json that was saved with these weights."
        )
    # A checkpoint saved from the encoder alone says that it is no encoder-decoder.
    has_decoder = whole.config.is_encoder_decoder or {"encoder", "decoder"} <= set(whole._modules)
    model = whole.get_encoder() if has_decoder else whole
    model.config.use_cache = False
    model.eval().requires_grad_(False)
    own = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
    tensors = whole.state_dict(keep_vars=True)
    missing = sorted(name for name in report["missing_keys"] if id(tensors.get(name)) in own)
    for name in missing:
        if tensors[name].is_floating_point():
            tensors[name].data.fill_(torch.nan)
    blocks = [name for name, module in whole.named_modules() if isinstance(module, nn.ModuleList)]
    surplus = sorted(
        key
        for key in report["unexpected_keys"]
        if any(f"{name}.{len(whole.get_submodule(name)._modules)}." in key for name in blocks)
    )
    if surplus:
        notice(f"{checkpoint.source} has more blocks than config.json uses, such as {surplus[0]}.")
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
    return min((int(limit) for limit in limits if limit < _NO_LIMIT), default=None), positions
