"""Gives a few test texts with a score for each token or word, from the run folder alone."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from layerprobe.analysis.cells import ScoredCell

TOKENS_ARRAY = "tokens"
"""The name of the array in which a cell keeps its `ScoredText`s."""


class ScoredText(NamedTuple):
    """A test text, with a sentence probe's score for each of its tokens."""

    row: int
    """Its `row` in the predictions."""
    label: str
    """The class that a positive score favours, which is the text's own. Empty for a number."""
    rival: str
    """The class that a negative score favours: the other with the highest mean over the tokens.
    It is empty for a number, and in a multi-label task."""
    tokens: list[str]
    scores: list[float]
    """The label's score less the rival's, or less its threshold in a multi-label task. For a
    number, the prediction less the mean of the training labels."""
    left_out: int
    """How many earlier tokens a long text has."""


class PredictedWord(NamedTuple):
    """A test word of a task with a class for each word."""

    word: str
    label: str
    prediction: str
    probability: float
    """That of the prediction, or NaN if the probe gives none."""


def as_array(texts: Sequence[ScoredText]) -> NDArray[np.bytes_]:
    """Return the texts as they are saved: one string of JSON, with an object for each."""
    return np.array(json.dumps([text._asdict() for text in texts]).encode())


def scored_texts(cell: ScoredCell) -> list[ScoredText]:
    """Return the texts whose tokens the sweep scored with the cell's probe, if it scored any."""
    saved = cell.array(TOKENS_ARRAY)
    return [] if saved is None else [ScoredText(**text) for text in json.loads(saved.item())]


def tagged_sentences(test_rows: pd.DataFrame, count: int) -> list[list[PredictedWord]]:
    """Return `count` random sentences from a word task's predictions, with a mistake if any has."""
    is_wrong = test_rows["label"] != test_rows["prediction"]
    has_mistake = is_wrong.groupby(test_rows["sentence"]).any().sample(frac=1, random_state=0)
    numbers = has_mistake.index[:count].tolist()
    if has_mistake.any() and not has_mistake[numbers].any():
        numbers[-1] = has_mistake.idxmax()
    words = test_rows.reindex(columns=PredictedWord._fields)
    return [
        [PredictedWord(*row) for row in words[test_rows["sentence"] == number].to_numpy().tolist()]
        for number in numbers
    ]
