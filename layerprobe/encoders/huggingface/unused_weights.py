"""Checking the weights that a checkpoint holds, but that its model does not load."""

import re
from collections.abc import Iterable
from typing import Any

from safetensors import safe_open
from torch import nn

from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.huggingface.checkpoint import Checkpoint
from layerprobe.encoders.huggingface.library_warnings import Warn

_HARMLESS = re.compile(
    r"""(^|\.)(
        # Constants that older code saved, and that a model now computes or does without.
        position_ids | token_type_ids | inv_freq | (cos|sin)_cached | masked_bias | causal_mask
        | (attn|attention)\.bias | embed_positions(\.weights)? | _float_tensor | version
        | _extra_state | num_batches_tracked
        # DeBERTa-v3's second copy of its embeddings, from pre-training.
        | embeddings\.\w+\._weight
        # Scales for a quantised key-value cache, which is never used here.
        | (k|v|kv)_scale
    )$
    # Modules that feed no layer of a text on its own.
    | (^|\.)(pooler|crossattention|ln_cross_attn)\.""",
    re.VERBOSE,
)


def check_unused(
    checkpoint: Checkpoint, whole: Any, encoder: nn.Module, unused: Iterable[str], warn: Warn
) -> None:
    """Refuse unused weights that belong within `encoder`, since its values would be wrong.

    `whole` is the model as it was loaded, of which `encoder` is all or a part. Weights of a task
    head or a decoder are passed over. Surplus blocks get a warning, as do whole modules that
    were saved within the model but may be heads.
    """
    inside, prefix = set(encoder.modules()), f"{whole.base_model_prefix}."
    if shared := whole._modules.get("shared"):  # an encoder-decoder's word embeddings
        inside.add(shared)
    surplus, doubtful, needed = [], [], []
    for key in sorted(unused):
        is_prefixed = key.startswith(prefix) and whole.base_model_prefix not in whole._modules
        path = key.removeprefix(prefix) if is_prefixed else key
        parents, rest = _modules_along(whole, path)
        parent = parents[-1]
        if parent not in inside or _HARMLESS.search(path) or not all(map(reads_text, parents[1:])):
            continue
        if rest[0] in parent._non_persistent_buffers_set:
            continue
        if parent is whole:
            if is_prefixed:
                doubtful.append(key)
        elif isinstance(parent, nn.ModuleList) and rest[0].isdecimal():
            surplus.append(key)
        elif not (rest == ["bias"] and _is_zero(checkpoint, key)):
            needed.append(key)
    if needed:
        raise _refusal(checkpoint, whole, needed)
    if surplus:
        warn(f"{checkpoint.source} has more blocks than config.json uses, such as {surplus[0]}.")
    if doubtful:
        warn(
            f"{checkpoint.source} has {len(doubtful)} weight(s) that {type(whole).__name__} does "
            f"not use, such as {doubtful[0]}. If they belong to the encoder, its values are wrong."
        )


def _modules_along(model: nn.Module, path: str) -> tuple[list[nn.Module], list[str]]:
    """Return the modules along a dotted path, from `model` down, and the names left over."""
    modules, names = [model], path.split(".")
    while len(names) > 1 and (child := modules[-1]._modules.get(names[0])) is not None:
        modules.append(child)
        names.pop(0)
    return modules, names


def reads_text(module: nn.Module) -> bool:
    """Return False for the image or audio encoder of a multimodal model."""
    return bool(getattr(module, "main_input_name", "input_ids") == "input_ids")


def _is_zero(checkpoint: Checkpoint, key: str) -> bool:
    """Return whether a safetensors file has this tensor, and it is all zeros."""
    for path in checkpoint.folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            if key in file.keys():  # noqa: SIM118  (it is no mapping)
                return not file.get_tensor(key).any()
    return False


def _refusal(checkpoint: Checkpoint, whole: Any, keys: list[str]) -> LayerprobeError:
    """Return the error for unused weights within the encoder, with its likely causes."""
    problem = (
        f"{checkpoint.source} has {len(keys)} weight(s) in its encoder that transformers would "
        f"leave out, such as {keys[0]}, so the layers' values would be wrong."
    )
    configs = (whole.config, whole.config.get_text_config())
    for settings in (getattr(config, "quantization_config", None) for config in configs):
        if isinstance(settings, dict):  # a method that transformers knows has a class instead
            return LayerprobeError(
                f"{problem} It is quantised with quant_method '{settings.get('quant_method')}', "
                "which transformers does not know. Use the unquantised model."
            )
    return LayerprobeError(
        f"{problem} If it is quantised, use the unquantised model. If it has code of its own, add "
        "--set trust_remote_code=true. Otherwise check that config.json belongs to the weights. "
        "Weights that you know to be left over are dropped by loading and saving the model with "
        "transformers."
    )
