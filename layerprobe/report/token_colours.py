"""Colours the tokens or words of a few test texts by what a probe makes of each."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.token_scores import (
    PredictedWord,
    ScoredText,
    scored_texts,
    tagged_sentences,
)
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.heatmaps import shade_colours
from layerprobe.report.phrases import counted, shortened

ABOUT = (
    "A few test texts, as the chosen probe sees them. A probe of whole texts is applied to each "
    "token's vector alone, which it was not trained on, so the colours are only a hint of what it "
    "uses. A stronger colour is a larger score, or for a probe of words a higher probability. "
    "A cross-validated task's probe of texts was refitted on all rows, these included."
)
_SENTENCES = 4
_WORD_START = re.compile("^[\u0120\u2581](?=.)")
"""The marks with which tokenisers stand for a space before a word."""


class ColouredToken(NamedTuple):
    """A token or a word, as the page shows it."""

    text: str
    below: str
    """A word's class. It is empty for a token."""
    description: str
    colour: str
    is_dark: bool


class ColouredText(NamedTuple):
    """One text's tokens, under a caption that says what their colours mean."""

    caption: str
    tokens: list[ColouredToken]


def coloured_texts(
    runs: ComparableRuns, cell: ScoredCell, test_rows: pd.DataFrame, texts: Mapping[int, str]
) -> list[ColouredText]:
    """Return a few texts of a cell, or none if its probe scores neither tokens nor words."""
    if "word" in test_rows and runs.tasks[cell.task]["classes"]:
        sentences = tagged_sentences(test_rows, _SENTENCES)
        return [_of_words(runs, cell.task, words) for words in sentences]
    if not (scored := scored_texts(cell)):
        return []
    # Not the largest, since a first token can be a hundred times as large as the rest.
    full = float(np.quantile([abs(score) for text in scored for score in text.scores], 0.95)) or 1
    return [_of_tokens(runs, cell.task, text, full, texts.get(text.row, "")) for text in scored]


def _of_tokens(
    runs: ComparableRuns, task: str, text: ScoredText, full: float, written: str
) -> ColouredText:
    """Colour the tokens of the text `written`. A score of size `full` gets the strongest colour."""
    label, rival = runs.class_name(task, text.label), runs.class_name(task, text.rival)
    if not runs.tasks[task]["classes"]:
        caption = "Blue is above the mean of the training labels, and red is below."
    elif runs.tasks[task].get("multilabel"):
        caption = f"Blue favours “{label}”, one of this text's labels, and red is against it."
    else:
        caption = f"Blue favours “{label}”, this text's class, and red favours “{rival}”."
    if all(token.isdecimal() for token in text.tokens):  # a live module's may have only numbers
        caption += f" The text is “{shortened(written, 400)}”."
    if text.left_out:
        caption += f" Its start, {counted(text.left_out, 'token')}, is left out."
    colours = _colours([score / full for score in text.scores])
    tokens = [
        ColouredToken(_WORD_START.sub("", token), "", f"score {score:+g}", *colour)
        for token, score, colour in zip(text.tokens, text.scores, colours, strict=True)
    ]
    return ColouredText(caption, tokens)


def _of_words(runs: ComparableRuns, task: str, words: Sequence[PredictedWord]) -> ColouredText:
    tokens = []
    for word in words:
        label, found = runs.class_name(task, word.label), runs.class_name(task, word.prediction)
        description, sureness = f"label {label}, predicted {found}", 1.0
        if not math.isnan(word.probability):
            description += f" with probability {word.probability:.2f}"
            sureness = word.probability
        strength = 0.15 + 0.3 * sureness  # pale, so that the mistakes stand out
        if word.label != word.prediction:
            label, strength = f"{label}, not {found}", -0.4 - 0.6 * sureness
        tokens.append(ColouredToken(word.word, label, description, *_colours([strength])[0]))
    right = sum(word.label == word.prediction for word in words)
    caption = f"Right, in blue: {right} of {counted(len(words), 'word')}. Mistakes are red."
    return ColouredText(caption, tokens)


def _colours(strengths: Sequence[float]) -> list[tuple[str, bool]]:
    """Return the colour of each strength, from red at -1 to blue at 1, and whether it is dark."""
    rgb, dark = shade_colours(0.5 + 0.35 * np.clip(strengths, -1, 1), "RdBu")
    return [(f"#{row.tobytes().hex()}", bool(x)) for row, x in zip(rgb, dark, strict=True)]
