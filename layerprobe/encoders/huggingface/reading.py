"""Reading a checkpoint's files, with errors that name the file at fault."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.encoders.huggingface.checkpoint import (
    Checkpoint,
    damaged_error,
    gated_error,
    partly_cached_error,
)
from layerprobe.encoders.huggingface.hub import offline


@contextmanager
def explain_failures(checkpoint: Checkpoint) -> Iterator[None]:
    """Let transformers read the checkpoint, and explain its failures.

    If the hub does not answer, only cached files are read.
    """
    hub_failure = checkpoint.hub_failure()
    try:
        with offline() if hub_failure else nullcontext():
            yield
    except (LayerprobeError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # its parsers and unpicklers raise a dozen unrelated types
        raise _explain(checkpoint, error, hub_failure) from error


def _explain(checkpoint: Checkpoint, error: Exception, hub_failure: str | None) -> LayerprobeError:
    """Return the clearest error for a failed load, looking for a damaged file if need be."""
    if isinstance(error.__cause__, GatedRepoError):
        return gated_error(checkpoint.source)
    if "trust_remote_code" in str(error):
        return LayerprobeError(
            f"{checkpoint.source} needs to run code of its own. If you trust that code, add "
            "--set trust_remote_code=true."
        )
    for path in sorted(checkpoint.folder.glob("*")):
        try:
            if path.suffix == ".safetensors":
                safe_open(path, "pt")
            elif path.suffix == ".json":
                json.loads(path.read_bytes())
            elif path.match("pytorch_model*.bin"):
                torch.load(path, map_location="meta", weights_only=True)
        except (SafetensorError, ValueError, OSError, RuntimeError, EOFError) as damage:
            return damaged_error(path, damage)
    if hub_failure and isinstance(error, OSError):
        return partly_cached_error(checkpoint.source, first_line(error), hub_failure)
    return LayerprobeError(
        f"Could not load {checkpoint.source}: {first_line(error)}. Check that {checkpoint.folder} "
        "holds the whole model and its tokeniser, and that transformers is new enough for it."
    )


def read_weights(checkpoint: Checkpoint, *names: str) -> dict[str, Tensor]:
    """Return the tensors in the first of these files that exists."""
    path = checkpoint.require(*names)
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # the parsers and unpicklers raise many unrelated types
        raise damaged_error(path, error) from error
