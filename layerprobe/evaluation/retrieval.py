"""Image-caption retrieval. It is the same under every protocol."""

from collections.abc import Iterator

import numpy as np
import torch

from layerprobe.datasets.examples import CAPTIONS_PER_IMAGE, Examples
from layerprobe.evaluation.outcome import Outcome
from layerprobe.probes.features import Features
from layerprobe.probes.ranker import Ranker


def evaluate_retrieval(
    features: Features, examples: Examples, _: object, seed: int
) -> Iterator[Outcome]:
    """A caption's prediction is a rank from 0: its image's, or its image's best caption's."""
    assert examples.images is not None
    images = Features(torch.from_numpy(examples.images)[None]).on(features.device)
    train, dev, test = (examples.rows(split) for split in ("train", "dev", "test"))
    for variant in range(len(features.vectors)):
        ranker = Ranker(features, variant, images, examples.labels, seed)
        found = {"dev": (dev, ranker.fit(train, dev)), "test": (test, ranker.ranks(test))}
        predictions = {}
        for split, (rows, ranks) in found.items():
            predictions[f"{split}-t2i"] = rows, np.concatenate(ranks.of_images)
            predictions[f"{split}-i2t"] = (
                rows[::CAPTIONS_PER_IMAGE],
                np.concatenate(ranks.of_captions),
            )
        metrics = {**found["test"][1].metrics(), "devacc": found["dev"][1].recall_sum()}
        yield Outcome(variant, metrics, predictions)
