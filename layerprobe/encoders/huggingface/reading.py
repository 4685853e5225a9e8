"""Reading a checkpoint's files, with errors that name the file at fault."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor
from transformers.utils import logging

from layerprobe.core.devices import CPU
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.encoders.huggingface.checkpoint import Checkpoint, damaged, gated


@contextmanager
def explained(checkpoint: Checkpoint) -> Iterator[None]:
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
    for path in sorted(checkpoint.folder.glob("*")):
        try:
            if path.suffix == ".safetensors":
                safe_open(path, "pt")
            elif path.suffix == ".json":
                json.loads(path.read_bytes())
            elif path.match("pytorch_model*.bin"):
                torch.load(path, map_location="meta", weights_only=True)
        except (SafetensorError, ValueError, OSError, RuntimeError, EOFError) as damage:
            return damaged(path, damage)
    return LayerprobeError(
        f"Could not load {checkpoint.source}: {first_line(error)}. Check that {checkpoint.folder} "
        "holds the whole model and its tokeniser, and that transformers is new enough for it."
    )


def read_weights(checkpoint: Checkpoint, *names: str) -> dict[str, Tensor]:
    """The tensors in the first of these files that exists."""
    path = checkpoint.require(*names)
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # as above
        raise damaged(path, error) from error


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """New weights are drawn on the CPU, whatever the device, and the caller's stream is kept."""
    with torch.random.fork_rng(devices=[]), CPU:
        torch.default_generator.manual_seed(seed)
        yield
