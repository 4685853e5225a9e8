"""Scores texts with a trained probe, through an encoder that is opened and checked once."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn
from layerprobe.core.ragged import Tokenized, offsets_of
from layerprobe.datasets.user.text_table import InputRow
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.request import LiveModule
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import CorpusPlan
from layerprobe.pooling.token_steps import choose_tokens, steps_label
from layerprobe.pooling.variants import Variant
from layerprobe.store.text_warnings import TEXT_PROBLEMS
from layerprobe.trained.encoding import EncodedTexts
from layerprobe.trained.info import ProbeInfo
from layerprobe.trained.inputs import corpus_of, in_chunks
from layerprobe.trained.outputs import Scores
from layerprobe.trained.source import changed_fields
from layerprobe.trained.tensors import ProbeTensors

_ATTACHED_PUNCTUATION = re.compile(r"[^\W\d_]([?!,;]|[^\W\d_]{2}\.$)")
_UNSPLIT = (
    "row(s) have punctuation attached to a word. The probe's task had spaces around it, and its "
    "encoder now splits only at spaces, so put them in: 'Why not ?'"
)


class EncoderChanged(LayerprobeError):
    """The error for an encoder that is not the one that a probe was trained on."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """A probe, with the choice of where its encoder runs. `TrainedProbe` is its public face."""

    info: ProbeInfo
    tensors: ProbeTensors
    live: LiveModule | None = None
    device: str = "auto"
    allow_changed: bool = False

    @cached_property
    def variant(self) -> Variant:
        """The layers and pooling that give the probe's vectors."""
        return self.info.variant()

    @cached_property
    def encoder(self) -> Encoder:
        """The encoder, once it is known to be the probe's own."""
        info = self.info
        encoder = info.source.open(info.identity, self.device, self.live)
        encoder.require_layers(set(info.widths))
        changed = changed_fields(encoder, info.identity)
        if [pooler.key for pooler in self.variant.pooling.poolers] != info.poolers:
            changed.append("pooling's word counts or plugin")
        if info.inputs == "conversations" and encoder.chat_key() != info.chat_key:
            changed.append("chat template")
        if changed:
            found = (
                f"The encoder has changed since the probe was trained on {info.encoder}: it "
                f"differs in its {', '.join(changed)}."
            )
            if not self.allow_changed:
                raise EncoderChanged(
                    f"{found} Restore it, or run the sweep again. If you know that it gives the "
                    "same vectors, use `layerprobe predict --allow-changed`, or in Python "
                    "`probe.use_encoder(allow_changed=True)`."
                )
            warn(f"{found} The probe's scores may not hold for it.")
        for layer, width in info.widths.items():
            if encoder.layer_spec.widths.get(layer) != width:
                raise EncoderChanged(
                    f"{encoder.label} has no layer {layer} of width {width}, which the probe "
                    f"reads. Use {info.encoder}."
                )
        if encoder.stateful:
            warn(
                f"With {info.encoder}, a text's vector depends on the texts around it, so "
                "predictions may differ from the run's, and from one call to the next."
            )
        return encoder

    def score_rows(self, rows: Iterable[InputRow]) -> Iterator[Scores]:
        """Yield each row's (1, outputs) scores, or a sentence's (words, outputs), as rows come."""
        info, problems = self.info, _DoubtfulRows()
        for chunk in in_chunks(rows):
            corpus = corpus_of(chunk, info)
            texts = EncodedTexts(corpus, self.encoder, self.variant, info)
            problems.add(corpus, texts.plan, self.variant.pooling.token_steps)
            if info.pretokenized and info.inputs != "words" and self.encoder.splitter != "spaces":
                is_attached = [bool(_ATTACHED_PUNCTUATION.search(text)) for text in corpus.rows]
                problems.count(_UNSPLIT, np.array(is_attached), corpus)
            if info.inputs == "words":
                vectors = texts.word_vectors([row.texts for row in chunk])
                sizes = [len(row.texts) for row in chunk]
            else:
                vectors, sizes = texts.text_vectors(), [1] * len(chunk)
            scores = self.tensors.scores(vectors, self.variant, info.pairs)
            yield from np.split(scores, offsets_of(sizes)[1:-1])
        problems.warn()

    def score_tokens(self, row: InputRow) -> tuple[Tokenized, Scores]:
        """Return a row's tokens, and their (tokens, outputs) scores."""
        corpus, problems = corpus_of([row], self.info), _DoubtfulRows()
        texts = EncodedTexts(corpus, self.encoder, self.variant, self.info)
        tokens, vectors = texts.token_vectors()
        problems.add(corpus, texts.plan, ())
        problems.warn()
        return tokens, self.tensors.scores(vectors, self.variant, "")


class _DoubtfulRows:
    """Counts the texts whose predictions are in doubt, over all the chunks of an input."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}

    def add(self, corpus: Corpus, plan: CorpusPlan, token_steps: tuple[str, ...]) -> None:
        """Count those of one chunk. Raises if a span is cut off."""
        text = plan.tokenized
        flags = {"truncated_rows": text.truncated, **text.flagged}
        masks = {TEXT_PROBLEMS[name]: mask[plan.rows] for name, mask in flags.items()}
        if token_steps:
            problem = f"row(s) have no token under {steps_label(token_steps)}, and pool to zeros"
            chosen = choose_tokens(token_steps, text)
            masks[problem] = chosen.is_empty(plan.rows, corpus.title, corpus.place)
        for problem, mask in masks.items():
            self.count(problem, mask, corpus)

    def count(self, problem: str, mask: NDArray[np.bool_], corpus: Corpus) -> None:
        """Count the rows of one chunk that this (rows,) mask marks."""
        if mask.any():
            self._counts[problem] += int(mask.sum())
            self._first_places.setdefault(problem, corpus.place(int(mask.argmax())))

    def warn(self) -> None:
        """Issue a warning for each kind of problem."""
        for problem, count in self._counts.items():
            warn(f"{count:,} {problem}. First: {self._first_places[problem]}.")
