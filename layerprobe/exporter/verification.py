"""Comparing a saved model, as sentence-transformers loads it, with layerprobe's own vectors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.huggingface.template import prompt_length
from layerprobe.exporter.spec import ExportSpec
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.executor import LocalExecutor
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.filling import fill_store
from layerprobe.extraction.job import ExtractionJob
from layerprobe.extraction.settings import Settings
from layerprobe.extraction.vectors import read_vectors
from layerprobe.pooling.steps import StepParameters

TOLERANCE = 1e-4
LARGE = 10
"""Beyond this size float32's own rounding nears the tolerance, which then grows in proportion."""
_LONGEST = 1024  # tokens; attention over a limit of 100,000 would not fit in memory
_BATCH = 3
_TRIALS = 3
_SENTENCES = (
    "The old owl, however, didn't hunt on Tuesday.",
    "",
    "Yes",
    "MiXeD CaSe: NASA sent McDonald an iPhone.",
    "Café Zürich, naïve ÉCOLE; Ελλάδα, Москва, 東京, مرحبا 🙂",
    "  spaces around,\ta tab and\na new line  ",
    'It costs $3.50 (or 12%) at <b>example.com</b> & "elsewhere", {text} \\n.',
    "After the rain had stopped, the children who were waiting under the bridge ran back to the "
    "village, where nobody had noticed that they were gone.",
)


class Mismatch(LayerprobeError):
    """The error for a saved model whose vectors differ from layerprobe's."""


class Agreement(NamedTuple):
    """How closely a saved model matched layerprobe's vectors, in a check that passed."""

    texts: int
    difference: float
    largest: float
    """The largest value in any vector, which sets the scale of rounding."""
    tokenless: int
    """The number of texts that were left out, since they have no token to pool."""

    def __str__(self) -> str:
        return (
            f"On {self.texts} texts its vectors differ from layerprobe's by at most "
            f"{self.difference:.1e}, among values of up to {self.largest:.3g}."
        )


@dataclass(frozen=True)
class ReferenceVectors:
    """Texts and their vectors, from `extract --dtype float32` and `pool`."""

    texts: Sequence[str]
    vectors: NDArray[np.float32]
    """(texts, raw_width), before any fitted steps."""
    tokenless: int
    """The number of texts that were left out, since they have no token to pool."""
    spec: ExportSpec
    """It has any fitted steps or probe that the model must apply to those vectors."""
    of_prompts: Mapping[str, "ReferenceVectors"] = field(default_factory=dict)
    """The same for a 'query' and for a 'document', where those are read differently."""

    @classmethod
    def compute(
        cls, encoder: Encoder, spec: ExportSpec, extra_texts: Sequence[str], scratch: Path
    ) -> "ReferenceVectors":
        """Encode some awkward texts, one of them very long, and the user's `extra_texts`.

        The store for that is made in `scratch`.
        """
        rows = list(dict.fromkeys([*_SENTENCES, _long_text(spec), *extra_texts]))
        of_prompts = {name: cls._of(encoder, spec, rows, scratch, name) for name in spec.prompts}
        return replace(cls._of(encoder, spec, rows, scratch, ""), of_prompts=of_prompts)

    @classmethod
    def _of(
        cls, encoder: Encoder, spec: ExportSpec, rows: list[str], scratch: Path, prompt: str
    ) -> "ReferenceVectors":
        tokenized = (
            encoder.tokenize_with_prompt(rows, prompt) if prompt else encoder.tokenize(rows, False)
        )
        lengths = tokenized.tokens.lengths - _unpooled(spec, prompt)
        texts = [row for row, length in zip(rows, lengths, strict=True) if length > 0]
        corpus, variant = (
            Corpus("the check's texts", "text", texts, False, prompt=prompt),
            spec.variant,
        )
        extractor = Extractor(encoder, Settings(dtype="float32"), scratch)
        work = ExtractionJob(extractor, [(corpus, [variant])], "pooled").missing()
        fill_store(LocalExecutor(extractor), work)
        vectors = np.empty((len(texts), variant.raw_width), np.float32)
        read_vectors(extractor.part(corpus), [variant], [vectors])
        return cls(texts, vectors, len(rows) - len(texts), spec)

    def check(self, folder: Path, device: str) -> Agreement:
        """Load `folder` with sentence-transformers, and raise `Mismatch` if its vectors differ.

        The library sorts by length, so the long text shares a padded batch with short ones.
        """
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(str(folder), device=device, local_files_only=True)
        for name, reference in self.of_prompts.items():
            reference._compare(getattr(model, f"encode_{name}"))
        return self._compare(model.encode)

    def _compare(self, encode: Callable[..., Any]) -> Agreement:
        exported = np.asarray(encode(list(self.texts), batch_size=_BATCH))
        expected, allowed = self._expected()
        if exported.shape != expected.shape:
            raise Mismatch(f"its vectors have shape {exported.shape}, not {expected.shape}")
        gaps = np.nan_to_num(np.abs(exported - expected), nan=np.inf).max(1)
        sizes = np.abs(expected).max(1)
        worst = int(np.argmax(gaps / allowed))
        if gaps[worst] > allowed[worst]:
            raise Mismatch(
                f"its vector for {self.texts[worst]!r:.60} differs from layerprobe's by "
                f"{gaps[worst]:.2g}, where {allowed[worst]:.2g} is allowed"
            )
        return Agreement(len(self.texts), float(gaps.max()), float(sizes.max()), self.tokenless)

    def _expected(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the model's (texts, outputs) values, and the (texts,) differences allowed."""
        allowed = TOLERANCE * np.maximum(np.abs(self.vectors).max(1) / LARGE, 1)
        head, fitted = self.spec.head, self.spec.fitted
        if fitted is not None:
            return self._after_steps(fitted.parameters, allowed)
        if head is None:
            return self.vectors, allowed
        predictor, weight = head.predictor, head.weight
        scores = predictor.tensors.scores(torch.from_numpy(self.vectors), predictor.variant, "")
        # What such errors in the vectors add up to, and float32's rounding of the sum.
        terms = (np.abs(self.vectors) @ np.abs(weight).T + np.abs(head.bias)).max(1)
        return scores, allowed * np.linalg.norm(weight, axis=1).max() + 1e-6 * terms + 1e-30

    def _after_steps(
        self, parameters: Sequence[StepParameters], allowed: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the final vectors, and how far errors of the `allowed` sizes would move them.

        Whitening magnifies an error as much as it does the direction of least variance.
        """
        transform, raw = self.spec.variant.transform(parameters), self.vectors.astype(float)
        errors = allowed[:, None] * np.random.RandomState(0).choice([-1, 1], (_TRIALS, *raw.shape))
        final, *moved = (transform(torch.from_numpy(x)).numpy() for x in (raw, *(raw + errors)))
        return final, np.maximum(np.abs(np.array(moved) - final).max((0, 2)), TOLERANCE)


def _long_text(spec: ExportSpec) -> str:
    """Return a text longer than the model's limit, if that is affordable, whose ends differ."""
    resolved = spec.resolved
    words = _SENTENCES[-1].split()
    rng = np.random.RandomState(0)
    limit = min(resolved.limit or _LONGEST, _LONGEST)
    rounds = limit // len(resolved.tokenizer.tokenize(_SENTENCES[-1]))
    return " ".join(word for _ in range(rounds + 2) for word in rng.permutation(words))


def _unpooled(spec: ExportSpec, prompt: str) -> int:
    """Count the prompt's tokens if they are left out of the vector, or else return 0."""
    resolved = spec.prompts.get(prompt, spec.resolved)
    return 0 if spec.pools_prompt else prompt_length(resolved.tokenizer, resolved.template)
