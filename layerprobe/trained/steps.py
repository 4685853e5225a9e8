"""Keeps the parameters of a fitted pooling among its cell's saved arrays, and reads them back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from layerprobe.core.lazy import torch
from layerprobe.pooling.steps import StepParameters
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import CellResult
from layerprobe.results.folder import RunFolder

if TYPE_CHECKING:
    from torch import Tensor

_PREFIX = "step."


def with_steps(result: CellResult, steps: list[StepParameters]) -> CellResult:
    """Add the parameters of a pooling's fitted steps, from `Variant.fit`, to a cell's arrays."""
    return result._replace(arrays={**result.arrays, **step_arrays(steps)})


def saved_steps(folder: RunFolder, predictions: str) -> list[StepParameters]:
    """Return what `with_steps` kept with the cell that has this predictions file, if anything."""
    names = [name for name in folder.array_names(predictions) if name.startswith(_PREFIX)]
    return steps_from_arrays(folder.arrays(predictions, names))


def step_arrays(steps: Sequence[StepParameters]) -> dict[str, NDArray[Any]]:
    """Return the parameters under the names that files give them, such as 'step.0.mean'."""
    return {
        f"{_PREFIX}{number}.{name}": as_saved(tensor)
        for number, parameters in enumerate(steps)
        for name, tensor in parameters.items()
    }


def steps_from_arrays(arrays: Mapping[str, NDArray[Any]]) -> list[StepParameters]:
    """Undo `step_arrays`. Arrays with other names are ignored."""
    steps: dict[str, StepParameters] = {}
    for full_name, array in arrays.items():
        if full_name.startswith(_PREFIX):
            number, _, name = full_name.removeprefix(_PREFIX).partition(".")
            steps.setdefault(number, {})[name] = torch.tensor(array)
    return [steps[str(number)] for number in range(len(steps))]


def as_saved(tensor: Tensor) -> NDArray[Any]:
    """Return a tensor as it is saved.

    Matrices take the space, and float32 rounds them no more than it does the vectors.
    """
    return (tensor.float() if tensor.ndim == 2 else tensor).cpu().contiguous().numpy()


def saved_step_bytes(variant: Variant) -> int:
    """Return about how much disk the parameters of a variant's fitted steps take."""
    if not variant.fitted:
        return 0
    matrices = sum(taken * given for taken, given in variant.decompositions)
    return 16 * variant.raw_width + 4 * matrices
