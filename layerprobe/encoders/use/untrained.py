"""Drawing random values for a TensorFlow graph's variables, for `random_init`."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.use.dataflow import VARIABLES, Dataflow, is_weight, shape_from_proto

_PASS_THROUGH = ("ConcatV2", "Identity", "ReadVariableOp", "Reshape", "Transpose")
_LOOKUPS = {"Gather", "GatherV2", "ResourceGather"}
_PRODUCTS = {"BatchMatMul", "BatchMatMulV2", "Conv2D", "Einsum", "MatMul"}


def untrained_values(dataflow: Dataflow, seed: int) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield the name of each variable's node, and seeded random values of its shape.

    A variable's role comes from its use, since names vary. Matrices are normal with variance 1 /
    inputs, and embeddings with 1 / width. Gains are 1 and biases 0.
    """
    weights = {name: node for name, node in dataflow.nodes.items() if is_weight(node)}
    shapes = {
        name: shape_from_proto(node.attr["shape"].shape)
        for name, node in weights.items()
        if node.op in VARIABLES
    }
    frozen = [n for n in weights if n not in shapes and _uses(dataflow, n) & (_LOOKUPS | _PRODUCTS)]
    if frozen or not shapes:
        raise LayerprobeError(
            f"random_init cannot replace {frozen[0] if frozen else 'the weights'}: this graph is "
            "frozen, with constants in place of variables. Use the model as it was published."
        )
    sizes: Counter[str] = Counter()
    for name, shape in shapes.items():
        sizes[_unsharded(name)] += prod(shape)
    for name, shape in shapes.items():
        uses = _uses(dataflow, name)
        if sum(size > 1 for size in shape) < 2 and not uses & (_LOOKUPS | _PRODUCTS):
            is_gain = "Mul" in uses
            yield name, np.full(shape, 1 if is_gain else 0, np.float32)
            continue
        inputs = shape[-1] if uses & _LOOKUPS else sizes[_unsharded(name)] / shape[-1]
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        yield name, rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(inputs))


def _unsharded(name: str) -> str:
    """Return the name of the matrix of which this variable holds some or all rows."""
    return re.sub(r"/part_\d+$", "", name)


def _uses(dataflow: Dataflow, name: str) -> set[str]:
    """Return the operations that first compute with a node's values."""
    uses: set[str] = set()
    for reader in dataflow.readers[f"{name}:0"]:
        operation = dataflow.nodes[reader].op
        uses |= _uses(dataflow, reader) if operation in _PASS_THROUGH else {operation}
    return uses
