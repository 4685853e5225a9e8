"""Checks that an encoder gives its official model's known values, whatever the batch."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.encoders.request import EncoderRequest
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.executor import LocalExecutor
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.filling import fill_store
from layerprobe.extraction.job import sources
from layerprobe.extraction.settings import Settings
from layerprobe.extraction.vectors import pool_parts
from layerprobe.pooling.variants import parse_variants
from layerprobe.reproduce.known_values import KNOWN, WIDTHS, KnownValues

TOLERANCE = 1e-4
_SENTENCES = (
    "The cat sleeps.",
    "A dog eats.",
    "The old man said that it was not a good day to go to the market in the rain.",
    "No",
)
_WEIGHT_SOURCE_OPTIONS = (
    "vectors",
    "version",
    "backend",
)  # options that say where the weights come from


class CheckResult(NamedTuple):
    """The result of one check of `layerprobe check`."""

    status: Literal["ok", "FAILED", "unsure", "skipped"]
    message: str


def _vectors(
    extractor: Extractor, text: Sequence[str], layers: Sequence[str]
) -> list[NDArray[Any]]:
    """Return each layer's (sentences, 2 * width) mean+max vectors, by the usual extraction.

    A layer that is already a sentence vector keeps its own width.
    """
    corpus, options = Corpus.of_text(text, False), extractor.settings.pooling_options
    variants = parse_variants(layers, "mean+max", extractor.layer_spec, options)
    fill_store(LocalExecutor(extractor), [(corpus, sources(variants))])
    part = extractor.part(corpus)
    return [pool_parts([part], v, np.empty((len(text), v.width), np.float32)) for v in variants]


def run_checks(name: str, settings: Settings) -> Iterator[CheckResult]:
    """Check an encoder's independence of the batch, its width and its known values.

    The known values are those of the trained model, so their check ignores options that alter it.
    """
    request = EncoderRequest.parse(name, settings.weights, settings.options)
    family, known = request.name.lower(), KNOWN.get(request.name.lower())
    with tempfile.TemporaryDirectory() as scratch:
        settings = replace(settings, dtype="float32", cache=Path(scratch))
        yield _check_batch_independence(Extractor(settings.open_encoder(name), settings))
        if family in WIDTHS:
            options = {
                key: request.options[key]
                for key in _WEIGHT_SOURCE_OPTIONS
                if key in request.options
            }
            if known:
                options |= known.options
            settings = replace(settings, weights=request.weights, options=options)
            extractor = Extractor(settings.open_encoder(family), settings)
            width = list(extractor.layer_spec.widths.values())[-1]
            message = f"width: {width}; the official model's is {WIDTHS[family]}"
            yield CheckResult("ok" if width == WIDTHS[family] else "FAILED", message)
        if known:
            yield _check_known_values(known, extractor, request.options.get("version"))
        else:
            yield CheckResult("skipped", f"known values: none are on record for {request.name}")


def _check_batch_independence(extractor: Extractor) -> CheckResult:
    """Check that each sentence has the same vectors alone as in a batch."""
    if extractor.encoder.stateful:
        return CheckResult(
            "skipped", "batch independence: these options ask for vectors that depend on order"
        )
    layers = list(extractor.layer_spec.widths)
    together = _vectors(extractor, _SENTENCES, layers)
    alone = zip(*(_vectors(extractor, [sentence], layers) for sentence in _SENTENCES), strict=True)
    if not any(vectors.any() for vectors in together):
        return CheckResult(
            "unsure", "batch independence: the encoder knows no word of the English sample"
        )
    gaps = [
        float(np.linalg.norm(batch - np.concatenate(rows)) / (np.linalg.norm(batch) or 1))
        for batch, rows in zip(together, alone, strict=True)
    ]
    return CheckResult(
        "ok" if max(gaps) <= TOLERANCE else "FAILED",
        f"batch independence: a sentence alone differs from the same in a batch by {max(gaps):.1e} "
        f"at most (layer {layers[int(np.argmax(gaps))]}); {TOLERANCE:g} is allowed",
    )


def _check_known_values(
    known: KnownValues, extractor: Extractor, version: str | None
) -> CheckResult:
    """Check the encoder against one version's known values, or if that is None, any version's."""
    expected = {key: values for key, values in known.expected.items() if version in (None, key)}
    if not expected:
        return CheckResult("skipped", f"known values: none are on record for version {version}")
    (vectors,) = _vectors(extractor, known.sentences, [known.layer])
    found = known.measure(vectors)
    shown = f"{known.what}: {', '.join(f'{value:.6f}' for value in found)}"
    records = []
    for key, values in expected.items():
        if len(found) == len(values) and np.allclose(found, values, rtol=0, atol=TOLERANCE):
            return CheckResult("ok", f"{shown}, as in version {key}" if key else shown)
        record = ", ".join(map(str, values))
        records.append(f"{record} in version {key}" if key else record)
    mismatch = f"{shown}, not {'; '.join(records)}"
    if set(expected) <= set(known.doubtful):
        return CheckResult("unsure", f"{mismatch}; but that record may itself be wrong")
    return CheckResult("FAILED", f"{mismatch}. Check that these are the official weights.")
