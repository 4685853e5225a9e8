"""Attaching a LoRA adapter to its base model, and merging it into the weights."""

from typing import Any

from peft import LoraConfig, inject_adapter_in_model, set_peft_model_state_dict
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import AuxiliaryTrainingWrapper
from torch import Tensor, nn

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger
from layerprobe.encoders.huggingface.checkpoint import Checkpoint
from layerprobe.encoders.huggingface.reading import read_weights
from layerprobe.encoders.random_init import seeded

_PEFT_PREFIX = "base_model.model."


class _Headless(nn.Module):
    """A stand-in for a task model, without its head.

    It holds the base model under the same attribute, since an adapter names modules by that path.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.add_module(model.base_model_prefix, model)
        self.config, self.get_input_embeddings = model.config, model.get_input_embeddings


def attach(adapter: Checkpoint, model: Any) -> dict[str, Tensor]:
    """Add the adapter to `model` in place, and return the LoRA weights that its file lacks.

    Every saved weight must fit the model or belong to a task head. Nothing is merged: in half
    precision that would round small updates away.
    """
    saved = read_weights(adapter, "adapter_model.safetensors", "adapter_model.bin")
    weights = {name.removeprefix(_PEFT_PREFIX): values for name, values in saved.items()}
    top_names, prefix = {name.split(".")[0] for name in weights}, model.base_model_prefix
    nested = prefix in top_names and prefix not in model._modules
    # T5's language model has its head beside the encoder, with no prefix.
    heads = top_names - {prefix} if nested else top_names & {"lm_head"}
    weights = {name: values for name, values in weights.items() if name.split(".")[0] not in heads}
    holder = _Headless(model) if nested else model

    def mismatch_error(detail: str) -> LayerprobeError:
        return LayerprobeError(
            f"The adapter {adapter.source} does not fit its base model: {detail}. Name the model "
            "that it was trained on with --set base=NAME_OR_FOLDER, or merge it in peft "
            "(merge_and_unload) and name the saved folder."
        )

    if not weights:
        raise mismatch_error("it has no weights outside a task head")
    try:
        with seeded(0):
            inject_adapter_in_model(LoraConfig.from_pretrained(str(adapter.folder)), holder)
        report: Any = set_peft_model_state_dict(holder, weights)
    except (ValueError, KeyError, RuntimeError, AttributeError, TypeError) as error:
        raise mismatch_error(" ".join(str(error).split())[:300].rstrip(".")) from error
    if unexpected := report.unexpected_keys:
        raise mismatch_error(
            f"{len(unexpected)} of its weights have no place, such as {unexpected[0]}"
        )
    if heads:
        logger.warning(
            f"{adapter.source}: no layer uses its task head ({', '.join(sorted(heads))})."
        )
    tensors = holder.state_dict(keep_vars=True)
    return {name: tensors[name] for name in report.missing_keys if ".lora_" in name}


def merge(model: nn.Module) -> None:
    """Merge an attached adapter into the weights, which leaves only the base model's modules."""
    for name, child in list(model.named_children()):
        if isinstance(child, AuxiliaryTrainingWrapper):
            setattr(model, name, child.unload_and_optionally_merge_module(True, True, None))
        elif isinstance(child, BaseTunerLayer):
            child.merge(safe_merge=True)
            setattr(model, name, child.get_base_layer())
        else:
            merge(child)
