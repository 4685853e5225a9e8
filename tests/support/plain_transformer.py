"""Hidden states the obvious way: one sentence at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer


@torch.no_grad()
def hidden_states(name: str | Path, sentences: Sequence[str]) -> list[list[NDArray[Any]]]:
    """Each layer's (tokens, width) for each sentence, in float32 on the CPU."""
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    states = []
    for sentence in sentences:
        ids = tokenizer(sentence, return_tensors="pt")["input_ids"]
        layers = model(ids, output_hidden_states=True).hidden_states
        states.append([layer[0].numpy() for layer in layers])
    return states


def relative_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest error of any row, against that row's size."""
    assert found.shape == expected.shape, (found.shape, expected.shape)
    errors = np.linalg.norm(found.astype(np.float64) - expected, axis=-1)
    return float((errors / np.linalg.norm(expected.astype(np.float64), axis=-1)).max())
