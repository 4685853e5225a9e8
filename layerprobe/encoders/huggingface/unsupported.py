"""The reasons for which a model that loads cannot be probed."""

from inspect import signature
from typing import Any

from torch import Tensor

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.encoders.huggingface.discovery import Trace

_ADVICE = (
    "layerprobe needs one vector for each token from each of a list of blocks. Choose another "
    "model, or pass this one from Python as a torch module, with its tokeniser."
)


def failed_to_run(name: str, model: Any, error: Exception) -> LayerprobeError:
    """The error for a model whose forward pass raised `error` on the sample sentence."""
    kind, takes = type(model).__name__, signature(model.forward).parameters
    if "input_ids" not in takes:
        return LayerprobeError(
            f"{name} is not a text model: {kind} takes {', '.join(list(takes)[:1])}, not "
            "input_ids. Choose another model."
        )
    if model.config.sub_configs:
        return LayerprobeError(
            f"{name} has several parts, and {kind} does not run on text alone "
            f"({first_line(error)}). Save its text model to a folder, and name that."
        )
    return LayerprobeError(
        f"{name} loads, but {kind} fails on a sample sentence given as input_ids alone "
        f"({type(error).__name__}: {first_line(error)}). Check that it runs in transformers with "
        "that input, or choose another model."
    )


def has_no_layers(name: str, seen: Trace, length: int) -> LayerprobeError:
    """The error for a model that ran on `length` tokens, but whose layers were not found."""
    states = [each for each in (*seen.hidden_states, seen.final) if isinstance(each, Tensor)]
    counts = {each.shape[1] for each in states if each.ndim == 3} - {length}
    shapes = [tuple(each.shape) for each in states if each.ndim != 3]
    if not seen.hidden_states:
        reason = "it returns no hidden_states"
    elif counts and min(counts) < length:
        reason = (
            f"it shortens the sequence, so that some layers have {min(counts)} vector(s) for "
            f"{length} tokens"
        )
    elif counts:
        reason = f"some of its layers have {max(counts)} vectors for {length} tokens"
    elif shapes:
        reason = f"it returns values of shape {shapes[0]} for one sentence of {length} tokens"
    else:
        reason = "its hidden_states are not the inputs or outputs of any one list of blocks"
    return LayerprobeError(f"Cannot probe the layers of {name}: {reason}. {_ADVICE}")
