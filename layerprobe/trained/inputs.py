"""Checks the rows or vectors that a probe is given, and cuts the rows into chunks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerprobe.core.conversations import (
    is_list,
    plain_text,
    read_conversation,
    to_json,
    warn_of_unread_keys,
)
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lazy import torch
from layerprobe.core.value_types import is_collection, wrong_type
from layerprobe.datasets.user.columns import SPAN_ROLES, TEXT_ROLES
from layerprobe.datasets.user.spans import CharacterRange, locate_spans, spans_after_trimming
from layerprobe.datasets.user.text_table import InputRow
from layerprobe.datasets.user.values import trimmed
from layerprobe.extraction.corpus import Corpus
from layerprobe.pooling.variants import Variant
from layerprobe.trained.info import ProbeInfo

if TYPE_CHECKING:
    from torch import Tensor

_MOST_ROWS, _MOST_CHARACTERS = 2048, 250_000  # in a chunk, which bounds the memory
_EXPECTED = {
    "texts": "a string, which may be empty",
    "pairs": "a pair of strings",
    "words": "a string with spaces between its words, or a list of words",
    "conversations": "a list of one or more messages, each with a role and a content",
}
_KEYS = {"texts": TEXT_ROLES[:1], "pairs": TEXT_ROLES, "conversations": ("messages",)}
"""Those of a row that is a dict, beside its spans."""


def as_vectors(inputs: Any, sides: int, width: int) -> Tensor | None:
    """Return an array of numbers as (rows * sides, width), or None if `inputs` is no such array."""
    if isinstance(inputs, torch.Tensor):
        inputs = inputs.detach().float().cpu().numpy()
    if not isinstance(inputs, np.ndarray) or inputs.dtype.kind not in "fiub":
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


def vectors_of_arrays(inputs: Any, variant: Variant) -> Tensor | None:
    """Return (rows, raw_width) from more rows of a run's arrays, with their layers side by side.

    Steps such as `/l2` are applied here. Returns None if `inputs` is no array of numbers.
    """
    if not isinstance(inputs, torch.Tensor):
        with suppress(ValueError):  # rows of different lengths
            inputs = np.asarray(inputs)
    given = as_vectors(inputs, 1, sum(variant.pooled_widths))
    return given if given is None or variant.fitted else variant.transform([])(given)


def checked_rows(inputs: Any, info: ProbeInfo) -> list[InputRow]:
    """Return a caller's inputs as rows, or raise for the first that the probe cannot take."""
    if info.span_columns and isinstance(inputs, pd.DataFrame):
        inputs = inputs.to_dict("records")
    elif info.inputs == "pairs" and getattr(inputs, "ndim", 1) == 2:
        inputs = np.asarray(inputs).tolist()
    if isinstance(inputs, Mapping | set | pd.DataFrame) or not is_collection(inputs):
        each = _dict_form(info) if info.span_columns else _EXPECTED[info.inputs]
        raise wrong_type("texts", inputs, f"a list in which each item is {each}")
    check = _row_with_spans if info.span_columns else checked_row
    items = list(inputs)
    rows = [check(item, info, f"Row {number}") for number, item in enumerate(items)]
    if info.inputs == "conversations":
        given = [item["messages"] for item in items] if info.span_columns else items
        warn_of_unread_keys(given, (row.place for row in rows))
    return rows


def checked_row(item: Any, info: ProbeInfo, place: str) -> InputRow:
    """Return one text, pair, sentence or conversation as a row without spans."""
    if info.inputs == "conversations":
        if not (is_list(item) and len(item)):
            raise wrong_type(place, item, _EXPECTED[info.inputs])
        conversation = read_conversation(item, place)
        return InputRow([plain_text(conversation)], place, conversation)
    parts = list(item) if is_collection(item) and not isinstance(item, Mapping) else [item]
    if info.inputs == "texts":
        fits = isinstance(item, str)
    elif info.inputs == "pairs":
        fits = len(parts) == 2
    else:
        fits = isinstance(item, Sized)
    if not (fits and all(map(_is_text, parts))):
        raise wrong_type(place, item, _EXPECTED[info.inputs])
    is_sentence = info.inputs == "words" and isinstance(item, str)
    return InputRow(item.split() if is_sentence else parts, place)


def _row_with_spans(item: Any, info: ProbeInfo, place: str) -> InputRow:
    keys, roles = _KEYS[info.inputs], SPAN_ROLES[: len(info.span_columns)]
    if not isinstance(item, Mapping) or not {*keys, *roles} <= item.keys():
        raise wrong_type(place, item, _dict_form(info))
    given = [item[key] for key in keys]
    row = checked_row(given if info.inputs == "pairs" else given[0], info, place)
    return row._replace(spans=locate_spans([item[role] for role in roles], row.texts, place))


def _dict_form(info: ProbeInfo) -> str:
    keys = *_KEYS[info.inputs], *SPAN_ROLES[: len(info.span_columns)]
    return f"a dict with the keys {', '.join(map(repr, keys))}"


def _is_text(value: object) -> bool:
    """Return whether a value is a string without a lone surrogate, which no tokeniser accepts."""
    return isinstance(value, str) and value.encode(errors="ignore").decode() == value


def corpus_of(rows: Sequence[InputRow], info: ProbeInfo) -> Corpus:
    """Return what the encoder reads, prepared as the probe's task was. A pair gives two rows."""
    texts, places = [], []
    spans: list[CharacterRange] = []
    for row in rows:
        if row.conversation is not None:
            prepared = [to_json(row.conversation)]
        elif info.inputs == "words":
            prepared = [" ".join(row.texts)]
        else:
            prepared = [_prepared(text, info.trims) for text in row.texts]
        texts += prepared
        places += [row.place] * len(prepared)
        spans += (
            spans_after_trimming(row.spans, row.texts) if info.trims and row.spans else row.spans
        )
    return Corpus(
        "the input",
        "text",
        texts,
        info.pretokenized,
        is_chat=info.inputs == "conversations",
        places=places,
        spans=np.array(spans).reshape(len(texts), -1, 2) if spans else None,
    )


def _prepared(text: str, trims: bool) -> str:
    """Return a text trimmed or as it is. One that is all whitespace is empty in any case."""
    return trimmed(text) if trims or not text.strip() else str(text)


def in_chunks(rows: Iterable[InputRow]) -> Iterator[list[InputRow]]:
    """Yield the rows in order, in lists whose vectors take little memory."""
    chunk: list[InputRow] = []
    characters = 0
    for row in rows:
        chunk.append(row)
        characters += sum(map(len, row.texts))
        if len(chunk) >= _MOST_ROWS or characters >= _MOST_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
