"""Confirming that an encoder's weights give the known values, whatever the batch."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from layerprobe.reproduce.known import KNOWN, WIDTHS, KnownValues

CheckResult = tuple[str, str]
"""'ok', 'FAILED', 'unsure' or 'skipped', and what was found."""

TOLERANCE = 1e-4
_SENTENCES = (
    "The cat sleeps.",
    "A dog eats.",
    "The old man said that it was not a good day to go to the market in the rain.",
    "No",
)
_SOURCES = ("vectors", "version", "backend")  # options that say where the weights come from


def _vectors(
    extractor: Extractor, text: Sequence[str], layers: Sequence[str]
) -> list[NDArray[Any]]:
    """Each layer's, through the path that every extraction takes."""
    corpus, options = Corpus.of_text(text, False), extractor.settings.pooling_options
    variants = parse_variants(layers, "mean+max", extractor.layer_spec, options)
    fill_store(LocalExecutor(extractor), [(corpus, sources(variants))])
    part = extractor.part(corpus)
    return [pool_parts([part], v, np.empty((len(text), v.width), np.float32)) for v in variants]


def run_checks(name: str, settings: Settings) -> Iterator[CheckResult]:
    """The known values are those of the trained model, so they ignore options that alter it."""
    request = EncoderRequest.parse(name, settings.weights, settings.options)
    family, known = request.name.lower(), KNOWN.get(request.name.lower())
    with tempfile.TemporaryDirectory() as scratch:
        settings = replace(settings, dtype="float32", cache=Path(scratch))
        yield _independence(Extractor(settings.open_encoder(name), settings))
        if family in WIDTHS:
            options = {key: request.options[key] for key in _SOURCES if key in request.options}
            options |= known.options if known else {}
            settings = replace(settings, weights=request.weights, options=options)
            extractor = Extractor(settings.open_encoder(family), settings)
            width = list(extractor.layer_spec.widths.values())[-1]
            verdict = "ok" if width == WIDTHS[family] else "FAILED"
            yield verdict, f"width: {width}; the official model's is {WIDTHS[family]}"
        if known:
            yield _compare(known, extractor, request.options.get("version"))
        else:
            yield "skipped", f"known values: none are on record for {request.name}"


def _independence(extractor: Extractor) -> CheckResult:
    if extractor.encoder.stateful:
        return "skipped", "batch independence: these options ask for vectors that depend on order"
    layers = list(extractor.layer_spec.widths)
    together = _vectors(extractor, _SENTENCES, layers)
    alone = zip(*(_vectors(extractor, [sentence], layers) for sentence in _SENTENCES), strict=True)
    if not any(vectors.any() for vectors in together):
        return "unsure", "batch independence: the encoder knows no word of the English sample"
    gaps = [
        float(np.linalg.norm(batch - np.concatenate(rows)) / (np.linalg.norm(batch) or 1))
        for batch, rows in zip(together, alone, strict=True)
    ]
    return (
        "ok" if max(gaps) <= TOLERANCE else "FAILED",
        f"batch independence: a sentence alone differs from the same in a batch by {max(gaps):.1e} "
        f"at most (layer {layers[int(np.argmax(gaps))]}); {TOLERANCE:g} is allowed",
    )


def _compare(known: KnownValues, extractor: Extractor, version: str | None) -> CheckResult:
    expected = {key: each for key, each in known.expected.items() if version in (None, key)}
    if not expected:
        return "skipped", f"known values: none are on record for version {version}"
    found = known.measure(_vectors(extractor, known.sentences, [known.layer])[0])
    shown = f"{known.what}: {', '.join(f'{value:.6f}' for value in found)}"
    for key, values in expected.items():
        if len(found) == len(values) and np.allclose(found, values, rtol=0, atol=TOLERANCE):
            return "ok", shown + f", as in version {key}" * bool(key)
    listed = "; ".join(
        f"{', '.join(map(str, values))}{f' in version {key}' * bool(key)}"
        for key, values in expected.items()
    )
    if set(expected) <= set(known.doubtful):
        return "unsure", f"{shown}, not {listed}; but that record may itself be wrong"
    return "FAILED", f"{shown}, not {listed}. Check that these are the official weights."
