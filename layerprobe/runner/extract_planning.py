"""Checks the arguments of `extract`, reads its text or tasks, and builds its `ExtractionJob`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lists import CommaList
from layerprobe.core.messages import logger
from layerprobe.cost.keep import choose_keep
from layerprobe.datasets.user.selection import Tasks, resolve_tasks
from layerprobe.encoders.registry import names_arrays
from layerprobe.encoders.request import EncoderName
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.job import ExtractionJob, load_task
from layerprobe.extraction.settings import Settings
from layerprobe.extraction.token_checks import checked_variants
from layerprobe.pooling.layers import note_vocabulary_layers
from layerprobe.pooling.parsing import parse_poolings
from layerprobe.pooling.variants import parse_variants


def plan_extraction(
    encoder: EncoderName,
    text: str | Path | Iterable[Any] | None,
    tasks: Tasks,
    layers: CommaList,
    pooling: CommaList | None,
    pretokenized: bool,
    out: str | Path | None,
    settings: Settings,
) -> ExtractionJob:
    """Check the arguments of `extract`, and return its job. Nothing is written."""
    if names_arrays(encoder):
        raise LayerprobeError(
            f"There is nothing to extract from {encoder}, whose vectors were made elsewhere. "
            "Give it to `sweep`, with a table of labels."
        )
    loaded = {}
    if pooling is not None:
        parse_poolings(pooling, settings.pooling_options)
    if text is None:
        chosen = resolve_tasks("starter" if tasks is None else tasks)
        corpora = []
        for task in chosen:
            examples = load_task(task, settings)
            for corpus in Corpus.of_task(examples).with_others:
                corpora.append(corpus)
                loaded[corpus.name] = examples
    elif tasks is not None:
        raise LayerprobeError("Give --tasks or --text, not both. A second run can add the other.")
    elif settings.limit:
        raise LayerprobeError("--limit subsamples tasks only. With --text, use a shorter file.")
    else:
        corpora = [Corpus.of_text(text, pretokenized)]
    extractor = Extractor(settings.open_encoder(encoder), settings, out)
    extractor.expect_layers(layers)
    variants = parse_variants(layers, pooling, extractor.layer_spec, settings.pooling_options)
    note_vocabulary_layers(layers, extractor.layer_spec)
    is_default = pooling is None and settings.keep != "tokens"  # or nothing is pooled yet
    needs = [
        (corpus, checked_variants(extractor, corpus, variants, is_default=is_default))
        for corpus in corpora
    ]
    keep = choose_keep([(extractor, needs)]) if settings.keep == "auto" else settings.keep
    if keep == "tokens" and (pooling is not None or settings.special_tokens == "drop"):
        logger.warning(
            "Tokens are kept whole: give --pooling and --special-tokens when you pool them."
        )
    return ExtractionJob(extractor, needs, keep, loaded)
