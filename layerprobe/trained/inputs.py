"""Checks the texts, pairs, words or vectors that a probe is given, and cuts them into chunks."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.value_types import is_collection, wrong_type
from layerprobe.trained.info import ProbeInfo

InputRow = list[str]
"""One text, the two texts of a pair, or the words of a sentence."""

_MOST_ROWS, _MOST_CHARACTERS = 2048, 250_000  # in a chunk, which bounds the memory
_EXPECTED = {
    "texts": "a string, which may be empty",
    "pairs": "a pair of strings",
    "words": "a string with spaces between its words, or a list of words",
}


def as_vectors(inputs: Any, sides: int, width: int) -> Tensor | None:
    """Return an array of numbers as (rows * sides, width), or None if `inputs` is no such array."""
    if isinstance(inputs, Tensor):
        inputs = inputs.detach().float().cpu().numpy()
    if not isinstance(inputs, np.ndarray) or inputs.dtype.kind not in "fiu":
        return None
    if inputs.shape[1:] not in ((sides * width,), (sides, width)):
        shape = f"(rows, {width})" if sides == 1 else f"(rows, 2, {width})"
        raise LayerprobeError(
            f"The vectors have shape {inputs.shape}, but this probe takes {shape}. Pool the layers "
            "that it was trained on, or pass texts."
        )
    vectors = torch.from_numpy(np.array(inputs, np.float32)).reshape(-1, width)
    if len(bad := (~vectors.isfinite().all(1)).nonzero()):
        raise LayerprobeError(f"Row {int(bad[0]) // sides} holds NaN or infinite values. Mend it.")
    return vectors


def checked_rows(inputs: Any, info: ProbeInfo) -> list[InputRow]:
    """Return a caller's texts, pairs or sentences as rows, or raise for the first that is none."""
    if info.inputs == "pairs" and getattr(inputs, "ndim", 1) == 2:
        inputs = np.asarray(inputs).tolist()
    if isinstance(inputs, Mapping | set) or not is_collection(inputs):
        raise wrong_type("texts", inputs, f"a list in which each item is {_EXPECTED[info.inputs]}")
    rows = []
    for number, item in enumerate(inputs):
        parts = list(item) if is_collection(item) and not isinstance(item, Mapping) else [item]
        if info.inputs == "texts":
            fits = isinstance(item, str)
        elif info.inputs == "pairs":
            fits = len(parts) == 2
        else:
            fits = isinstance(item, Sized)
        if not (fits and all(map(_is_text, parts))):
            raise wrong_type(f"Row {number}", item, _EXPECTED[info.inputs])
        rows.append(item.split() if info.inputs == "words" and isinstance(item, str) else parts)
    return rows


def _is_text(value: object) -> bool:
    """Return whether a value is a string without a lone surrogate, which no tokeniser accepts."""
    return isinstance(value, str) and value.encode(errors="ignore").decode() == value


def texts_of(rows: Iterable[InputRow], info: ProbeInfo) -> list[str]:
    """Return the texts that the encoder reads, prepared as those of the probe's task were."""
    if info.inputs == "words":
        return [" ".join(words) for words in rows]
    texts = [str(text) if text.strip() else "" for row in rows for text in row]
    return [text.strip() for text in texts] if info.trims else texts


def in_chunks(rows: Iterable[InputRow]) -> Iterator[list[InputRow]]:
    """Yield the rows in order, in lists whose vectors take little memory."""
    chunk: list[InputRow] = []
    characters = 0
    for row in rows:
        chunk.append(row)
        characters += sum(map(len, row))
        if len(chunk) >= _MOST_ROWS or characters >= _MOST_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
