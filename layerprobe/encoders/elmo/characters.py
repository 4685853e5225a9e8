"""ELMo's character CNN, which gives layer 0: convolutions, highways and a projection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.cuda import to_device
from layerprobe.core.kernels import packed_linear
from layerprobe.core.lazy import torch
from layerprobe.encoders.elmo.files import Architecture

if TYPE_CHECKING:
    from torch import Tensor

START, END = "<S>", "</S>"
_BOUNDARY_BYTES = {START: [256], END: [257]}
_OPEN_WORD, _CLOSE_WORD, _PADDING = 258, 259, 260
_WORDS_PER_BLOCK = {"cpu": 256, "cuda": 4096, "mps": 1024}


def character_ids(words: Sequence[str], max_characters: int) -> NDArray[np.int64]:
    """Return each word's bytes as rows of `char_embed`, (words, max_characters).

    Long words are cut, even in the middle of a character.
    """
    ids = np.full((len(words), max_characters), _PADDING)
    for row, word in zip(ids, words, strict=True):
        body = _BOUNDARY_BYTES.get(word) or word.encode("utf-8", "ignore")[: max_characters - 2]
        row[: len(body) + 2] = [_OPEN_WORD, *body, _CLOSE_WORD]
    return ids


class CharacterEncoder:
    """The character CNN, which maps each word to a vector, whatever its context."""

    def __init__(self, architecture: Architecture, weights: Mapping[str, Tensor]) -> None:
        self._architecture = architecture
        self._embedding = weights["char_embed"]
        self._activation = torch.relu if architecture.activation == "relu" else torch.tanh
        # As matrix products, not convolutions: cuDNN would round float32 to TF32 by default.
        self._filters = [
            packed_linear(weights[f"CNN/W_cnn_{i}"].flatten(0, 2).T, weights[f"CNN/b_cnn_{i}"])
            for i in range(len(architecture.filters))
        ]
        self._highways = [
            [
                packed_linear(
                    weights[f"CNN_high_{k}/W_{part}"].T, weights[f"CNN_high_{k}/b_{part}"]
                )
                for part in ("carry", "transform")
            ]
            for k in range(architecture.highways)
        ]
        self._project = packed_linear(weights["CNN_proj/W_proj"].T, weights["CNN_proj/b_proj"])

    def __call__(self, words: Sequence[str]) -> Tensor:
        """Return the words' vectors, (words, projection).

        Words of similar length are computed together, so that little is padding.
        """
        device = self._embedding.device
        vectors = self._embedding.new_empty(len(words), self._architecture.projection)
        order = np.argsort([len(word) for word in words], kind="stable")
        size = _WORDS_PER_BLOCK[device.type]
        for start in range(0, len(words), size):
            block = order[start : start + size]
            ids = character_ids([words[i] for i in block], self._architecture.max_characters)
            vectors[to_device(block, device)] = self._encode(ids)
        return vectors

    def _encode(self, ids: NDArray[np.int64]) -> Tensor:
        """Map character ids (words, max_characters) to vectors (words, projection)."""
        longest = int((ids != _PADDING).sum(1).max())
        characters = self._embedding[to_device(ids, self._embedding.device)]
        pooled = []
        for (width, _), convolve in zip(self._architecture.filters, self._filters, strict=True):
            # The padding has a learned vector and counts in the maximum, but its windows are all
            # alike: one of them is enough.
            windows = characters[:, : longest + width].unfold(1, width, 1).transpose(2, 3)
            pooled.append(convolve(windows.flatten(2).contiguous()).amax(1))
        features = self._activation(torch.cat(pooled, 1))
        for carry, transform in self._highways:
            # Despite its name, "carry" gates the transformed branch.
            features = torch.lerp(features, transform(features).relu_(), carry(features).sigmoid_())
        return self._project(features)
