"""Calls a script's batcher with the batches that SentEval would give it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.ragged import Ints
from layerprobe.core.scratch import allocate_vectors
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.schemes import check_finite
from layerprobe.senteval._results import has_similarities


def _batches(examples: Examples, size: int) -> Iterator[Ints]:
    """Yield each batch's sentence numbers, in SentEval's order and with a pair's sides apart."""
    for split in dict.fromkeys(examples.splits.tolist()):
        rows = examples.rows(split)
        if examples.images is not None:
            rows = np.array(sorted(rows, key=lambda row: examples.sentences[row].split()))
        for start in range(0, len(rows), size):
            for side in range(examples.sides):
                yield examples.sides * rows[start : start + size] + side


def _as_array(output: Any) -> NDArray[Any]:
    """Convert a batcher's result, which may be a tensor or a list of them, to an array."""
    if isinstance(output, list | tuple):
        return np.array(
            [_as_array(row) if isinstance(row, torch.Tensor) else row for row in output]
        )
    if isinstance(output, torch.Tensor):
        output = output.detach().cpu().to(torch.promote_types(output.dtype, torch.float32))
    return np.asarray(output)


def encode(
    examples: Examples, batcher: Callable[[list[list[str]]], Any], size: int
) -> NDArray[Any]:
    """Run the batcher on every sentence, and return (sentences, width) in file order.

    The result is float32. Where cosines are taken, float64 stays as it is.
    """
    vectors = None
    for numbers in _batches(examples, size):
        output = batcher([examples.sentences[number].split() for number in numbers])
        try:
            found = _as_array(output)
        except (ValueError, TypeError) as error:
            raise LayerprobeError(
                f"{examples.task.name}: the batcher's result is not an array of numbers "
                f"({first_line(error)}). Return one row of one width for each sentence."
            ) from error
        expected = (len(numbers), *(found.shape[-1:] if vectors is None else vectors.shape[1:]))
        if found.ndim != 2 or found.shape != expected or not found.size:
            raise LayerprobeError(
                f"{examples.task.name}: the batcher returned shape {found.shape} for "
                f"{len(numbers)} sentences. Return one row of one width for each sentence, empty "
                "ones included."
            )
        if vectors is None:
            precise = has_similarities(examples.task) and found.dtype == np.float64
            shape = (len(examples.sentences), found.shape[1])
            vectors = allocate_vectors(shape, None, np.float64 if precise else np.float32)
        vectors[numbers] = found
    assert vectors is not None
    check_finite(vectors, examples)
    return vectors
