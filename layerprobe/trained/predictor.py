"""Scores texts with a trained probe, through an encoder that is opened and checked once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn
from layerprobe.core.ragged import Tokenized, offsets_of
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.request import LiveModule
from layerprobe.pooling.variants import Variant
from layerprobe.trained.encoding import EncodedTexts
from layerprobe.trained.info import ProbeInfo
from layerprobe.trained.inputs import InputRow, in_chunks, texts_of
from layerprobe.trained.outputs import Scores
from layerprobe.trained.source import changed_fields
from layerprobe.trained.tensors import ProbeTensors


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
        info, truncated = self.info, 0
        for chunk in in_chunks(rows):
            texts = EncodedTexts(texts_of(chunk, info), self.encoder, self.variant, info)
            truncated += int(texts.plan.tokenized.truncated[texts.plan.rows].sum())
            if info.inputs == "words":
                vectors, sizes = texts.word_vectors(chunk), [len(words) for words in chunk]
            else:
                vectors, sizes = texts.text_vectors(), [1] * len(chunk)
            scores = self.tensors.scores(vectors, self.variant, info.pairs)
            yield from np.split(scores, offsets_of(sizes)[1:-1])
        _warn_of_truncation(truncated)

    def score_tokens(self, text: str) -> tuple[Tokenized, Scores]:
        """Return a text's tokens, and their (tokens, outputs) scores."""
        texts = EncodedTexts(texts_of([[text]], self.info), self.encoder, self.variant, self.info)
        tokens, vectors = texts.token_vectors()
        _warn_of_truncation(int(tokens.truncated.sum()))
        return tokens, self.tensors.scores(vectors, self.variant, "")


def _warn_of_truncation(count: int) -> None:
    if count:
        warn(f"{count:,} text(s) were truncated at the model's length limit.")
