"""From sentence vectors to outcomes, by the scheme that a task declares."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.core.devices import CPU
from layerprobe.core.errors import LayerprobeError
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.classification import evaluate_kfold, evaluate_nested, evaluate_split
from layerprobe.evaluation.online import evaluate_online
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.retrieval import evaluate_retrieval
from layerprobe.evaluation.similarity import evaluate_cosine, evaluate_regression, evaluate_sts
from layerprobe.evaluation.tagging import evaluate_words
from layerprobe.evaluation.trees import evaluate_trees
from layerprobe.probes.features import Features

SCHEMES: dict[str, Callable[[Features, Examples, Protocol, int], Iterator[Outcome]]] = {
    "split": evaluate_split,
    "snli": evaluate_split,
    "kfold": evaluate_kfold,
    "nested": evaluate_nested,
    "regression": evaluate_regression,
    "cosine": evaluate_cosine,
    "sts": evaluate_sts,
    "retrieval": evaluate_retrieval,
    "words": evaluate_words,
    "distance": evaluate_trees,
    "depth": evaluate_trees,
    "online": evaluate_online,
}
_ROWS_AT_ONCE = 1 << 14


def check_finite(vectors: NDArray[Any], examples: Examples) -> None:
    """(sentences, width) must hold no NaN or infinity, which would silently score as chance."""
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        for row in np.flatnonzero(~np.isfinite(vectors[start : start + _ROWS_AT_ONCE]).all(1)):
            texts = examples.sentences if examples.words is None else examples.words.forms
            raise LayerprobeError(
                f"{examples.task.name}: the vector of {texts[start + row]!r:.80} "
                "holds NaN or infinite values. Check the encoder, and how it pools empty text."
            )


def features_of(
    vectors: NDArray[np.float32], examples: Examples, device: torch.device, mixed: int = 0
) -> Features:
    """Checked, and on the device if they fit."""
    for variant in vectors:
        check_finite(variant, examples)
    return Features(torch.from_numpy(vectors), examples.task.pairs, mixed=mixed).on(device)


def evaluate(
    vectors: NDArray[np.float32],
    examples: Examples,
    protocol: Protocol,
    seed: int,
    device: torch.device = CPU,
) -> Iterator[Outcome]:
    """Yield each variant's outcome once it is known. `vectors` is (variants, sentences, width)."""
    features = features_of(vectors, examples, device)
    return SCHEMES[examples.task.scheme](features, examples, protocol, seed)
