"""Resolving `--keep auto`: tokens are kept if they fit in half the free disk."""

from collections.abc import Sequence
from functools import partial

from layerprobe.core.files import free_disk
from layerprobe.core.messages import logger
from layerprobe.core.units import human_bytes
from layerprobe.cost.disk import store_bytes
from layerprobe.cost.text_size import TextSize, sample_text
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.job import ExtractionJob, Needs


def choose_keep(wanted: Sequence[tuple[Extractor, Needs]]) -> str:
    """Return 'tokens' or 'pooled' for all these encoders. Word vectors do not count."""
    wanted = [(extractor, needs) for extractor, needs in wanted if not extractor.encoder.lookup]
    if not wanted:
        return "pooled"
    size = 0
    for extractor, needs in wanted:
        work = ExtractionJob(extractor, needs, "tokens").missing()
        size += store_bytes(extractor, work, partial(_sampled_size, extractor.encoder))
        if len(wanted) > 1:
            extractor.encoder.unload()
    free = free_disk(wanted[0][0].path)
    chosen = "tokens" if size <= free / 2 else "pooled"
    logger.info(
        f"Keeping {chosen}: the tokens still to extract take about {human_bytes(size)}, "
        f"and {human_bytes(free)} of disk is free."
    )
    return chosen


def _sampled_size(encoder: Encoder, corpus: Corpus) -> TextSize:
    return sample_text(corpus, encoder).size
