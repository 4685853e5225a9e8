"""Scores an array of vectors on a task, under the validation scheme of the task's kind."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.devices import cpu
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.cosines import CosineBlock, Cosines, dense_cosines, in_blocks
from layerprobe.evaluation.kind import EvaluationRequest
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.protocols import Protocol
from layerprobe.probes.features import Features

_ROWS_AT_ONCE = 1 << 14


def check_finite(vectors: NDArray[Any], examples: Examples) -> None:
    """Raise if (sentences, width) `vectors` hold NaN or infinity, which would score as chance."""
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        bad_rows = np.flatnonzero(~np.isfinite(vectors[start : start + _ROWS_AT_ONCE]).all(1))
        if len(bad_rows):
            texts = examples.sentences if examples.words is None else examples.words.forms
            raise LayerprobeError(
                f"{examples.task.name}: the vector of {texts[start + bad_rows[0]]!r:.80} "
                "holds NaN or infinite values. Check the encoder, and how it pools empty text."
            )


def features_of(
    vectors: NDArray[np.float32], examples: Examples, device: torch.device, mixed: int = 0
) -> Features:
    """Check (variants, sentences, width) `vectors`, and put them on the device if they fit."""
    for variant in vectors:
        check_finite(variant, examples)
    return Features(torch.from_numpy(vectors), examples.task.pairs, mixed=mixed).on(device)


def evaluate_features(
    make_features: Callable[[Ints], Features],
    examples: Examples,
    protocol: Protocol,
    seed: int,
    *,
    fits_pooling: bool = False,
    cosines: Cosines | None = None,
) -> Iterator[Outcome]:
    """Run the evaluator of the task's kind. `EvaluationRequest` explains the arguments."""
    setup = protocol.setup_for(examples.task)
    request = EvaluationRequest(
        examples, setup, protocol.kfold, seed, make_features, fits_pooling, cosines
    )
    return task_kind(examples.task).evaluate(request)


def evaluate(
    vectors: NDArray[np.float32],
    examples: Examples,
    protocol: Protocol,
    seed: int,
    device: torch.device | None = None,
) -> Iterator[Outcome]:
    """Yield each variant's outcome once it is known. `vectors` is (variants, sentences, width).

    In a search, the documents' vectors follow those of the queries. The default device is the CPU.
    """
    device = device or cpu()
    features = features_of(vectors, examples, device)

    def cosines() -> Iterator[CosineBlock]:
        queries, documents = torch.from_numpy(vectors).tensor_split([examples.vector_count], 1)
        return dense_cosines(list(queries), in_blocks(documents), device)

    return evaluate_features(lambda rows: features, examples, protocol, seed, cosines=cosines)


def evaluate_without_vectors(examples: Examples, protocol: Protocol, seed: int) -> Outcome:
    """Return the one outcome of a task whose kind uses no vectors."""
    no_width = np.empty((1, examples.vector_count, 0), np.float32)
    (outcome,) = evaluate(no_width, examples, protocol, seed)
    return outcome
