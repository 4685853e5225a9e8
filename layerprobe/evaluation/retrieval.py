"""Evaluates image-caption retrieval, which is the same under every protocol."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import CAPTIONS_PER_IMAGE
from layerprobe.evaluation.kind import EvaluationRequest
from layerprobe.evaluation.outcome import Outcome
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.ranking import RANKING_METRICS
from layerprobe.probes.features import Features
from layerprobe.probes.ranker import Ranker, Ranks

_DEV_RECALLS = Measure("recall_sum", "dev")


def evaluate_retrieval(request: EvaluationRequest) -> Iterator[Outcome]:
    """Train SentEval's ranker on each variant, and rank the test captions and images.

    A caption's prediction is a rank from 0: that of its image, or of its image's best caption.
    """
    examples, features = request.examples, request.features
    assert examples.images is not None
    images = Features(torch.from_numpy(examples.images)[None]).on(features.device)
    train, dev, test = (examples.rows(split) for split in ("train", "dev", "test"))

    def dev_score(ranks: Ranks) -> float:
        outcome = Outcome(0, _predictions("dev", dev, ranks))
        return outcome.measured(examples, [_DEV_RECALLS]).values[_DEV_RECALLS]

    for variant in range(len(features.vectors)):
        ranker = Ranker(features, variant, images, examples.labels, request.seed)
        predictions = _predictions("dev", dev, ranker.fit(train, dev, dev_score))
        predictions |= _predictions("test", test, ranker.ranks(test))
        measures = [*map(Measure, RANKING_METRICS), _DEV_RECALLS]
        yield Outcome(variant, predictions).measured(examples, measures)


def _predictions(split: str, rows: Ints, ranks: Ranks) -> dict[str, tuple[Ints, NDArray[Any]]]:
    return {
        f"{split}-t2i": (rows, ranks.of_images),
        f"{split}-i2t": (rows[::CAPTIONS_PER_IMAGE], ranks.of_captions),
    }
