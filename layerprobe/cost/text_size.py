"""Counting a text's sentences, tokens and index bytes: from a sample, or as an upper bound."""

import math
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerprobe.core.files import files_in
from layerprobe.core.layer_spec import SENTENCE, TOKENS
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import CorpusPlan, make_plan
from layerprobe.store.index import write_index

_SAMPLE_SENTENCES, _SAMPLE_CHARACTERS = 2000, 250_000
_SAMPLE_RUNS = 80
_MOST_ADDED_TOKENS = 64  # by a template and the special tokens, for each sentence
_MOST_INDEX_BYTES_PER_TOKEN, _MOST_INDEX_OVERHEAD = 16, 700_000


@dataclass(frozen=True)
class TextSize:
    """The counts that decide how much disk a text takes in a store."""

    sentences: int
    tokens: Mapping[str, int]
    """By axis. An axis that is not listed has as many as the main one."""
    index_files: Mapping[str, float]
    """The bytes of each file of the token index, by its path."""

    def rows(self, axis: str = TOKENS) -> int:
        """Return the rows of an array along this axis."""
        if axis == SENTENCE:
            return self.sentences
        return self.tokens.get(axis, self.tokens[TOKENS])

    def scaled(self, factor: float) -> "TextSize":
        """Return the size of `factor` times as much text. The vocabulary is taken to stay."""
        tokens = {axis: math.ceil(factor * count) for axis, count in self.tokens.items()}
        files = dict(self.index_files)
        for name in files:
            if "/c/" in name and "vocabulary" not in name:  # a chunk, and no metadata
                files[name] *= factor
        return TextSize(math.ceil(factor * self.sentences), tokens, files)


class TextSample(NamedTuple):
    """A tokenised sample of a text, and what it says of the whole."""

    plan: CorpusPlan
    size: TextSize
    """Of the whole text."""
    seconds: float
    """To tokenise the whole text."""


def upper_bound(corpus: Corpus) -> TextSize:
    """Return a generous size without tokenising anything: a token for each character."""
    tokens = sum(map(len, corpus.rows)) + _MOST_ADDED_TOKENS * len(corpus.rows)
    index = _MOST_INDEX_BYTES_PER_TOKEN * tokens + _MOST_INDEX_OVERHEAD
    return TextSize(len(corpus.rows), {TOKENS: tokens}, {"index": index})


def sample_text(corpus: Corpus, encoder: Encoder) -> TextSample:
    """Tokenise a sample, write its index to a temporary folder, and scale both by characters."""
    text = list(corpus.rows) if encoder.stateful else sorted(set(corpus.rows))
    chosen = _runs_of_neighbours(text)
    scale = _characters(text) / _characters(chosen)

    encoder.tokenize(["a"], corpus.pretokenized)  # the first call loads the tokeniser
    began = time.perf_counter()
    plan = make_plan(corpus.sample(chosen), encoder)
    seconds = scale * (time.perf_counter() - began)

    rows = np.random.RandomState(0).randint(len(text), size=round(len(corpus.rows) / scale))
    with tempfile.TemporaryDirectory(prefix="layerprobe-") as folder:
        write_index(Path(folder), plan.text, rows, plan.axes)
        files = {name: file.size for name, file in files_in(Path(folder)).items()}
    tokens = {axis: int(offsets[-1]) for axis, offsets in plan.edges.items()}
    whole = TextSize(len(chosen), tokens, files).scaled(scale)
    return TextSample(plan, TextSize(len(text), whole.tokens, whole.index_files), seconds)


def _runs_of_neighbours(text: list[str]) -> list[str]:
    """Return evenly spread runs of sentences, which compress as the whole text does."""
    wanted = min(_SAMPLE_SENTENCES, len(text) * _SAMPLE_CHARACTERS / _characters(text))
    if len(text) <= wanted:
        return text
    length = math.ceil(wanted / _SAMPLE_RUNS)
    starts = np.linspace(0, len(text) - length, math.ceil(wanted / length)).astype(int)
    return [text[i] for i in np.unique(starts[:, None] + np.arange(length))]


def _characters(text: list[str]) -> int:
    """Count characters, with one more for each sentence, so that empty ones count too."""
    return sum(map(len, text)) + len(text)
