"""Seeded, untrained values for a graph's variables."""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.use.wiring import VARIABLES, GraphNodes, is_weight, shape_of

_RELAYS = ("ConcatV2", "Identity", "ReadVariableOp", "Reshape", "Transpose")
_LOOKUPS = {"Gather", "GatherV2", "ResourceGather"}
_PRODUCTS = {"BatchMatMul", "BatchMatMulV2", "Conv2D", "Einsum", "MatMul"}


def untrained_values(wiring: GraphNodes, seed: int) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Each variable's node and values. Its role comes from its use, since names vary.

    Matrices are normal with variance 1 / inputs, and embeddings with 1 / width. Gains are 1 and
    biases 0.
    """
    weights = {name: node for name, node in wiring.nodes.items() if is_weight(node)}
    shapes = {
        name: shape_of(node.attr["shape"].shape)
        for name, node in weights.items()
        if node.op in VARIABLES
    }
    frozen = [n for n in weights if n not in shapes and _uses(wiring, n) & (_LOOKUPS | _PRODUCTS)]
    if frozen or not shapes:
        raise LayerprobeError(
            f"random_init cannot replace {frozen[0] if frozen else 'the weights'}: this graph is "
            "frozen, with constants in place of variables. Use the model as it was published."
        )
    sizes: Counter[str] = Counter()
    for name, shape in shapes.items():
        sizes[_whole(name)] += prod(shape)
    for name, shape in shapes.items():
        uses = _uses(wiring, name)
        if sum(size > 1 for size in shape) < 2 and not uses & (_LOOKUPS | _PRODUCTS):
            yield name, np.full(shape, "Mul" in uses, np.float32)
            continue
        inputs = shape[-1] if uses & _LOOKUPS else sizes[_whole(name)] / shape[-1]
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        yield name, rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(inputs))


def _whole(name: str) -> str:
    """The matrix that a variable is some rows of."""
    return re.sub(r"/part_\d+$", "", name)


def _uses(wiring: GraphNodes, name: str) -> set[str]:
    """The operations that first compute with a node's values."""
    uses: set[str] = set()
    for reader in wiring.readers[f"{name}:0"]:
        operation = wiring.nodes[reader].op
        uses |= _uses(wiring, reader) if operation in _RELAYS else {operation}
    return uses
