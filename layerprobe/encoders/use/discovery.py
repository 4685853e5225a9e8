"""Finding the tensors of a TensorFlow graph that serve as its layers."""

import re
from collections import defaultdict
from collections.abc import Sequence

from layerprobe.core.errors import LayerprobeError, closest_match
from layerprobe.encoders.use.dataflow import Dataflow, node_of

# The DAN's blocks are ResidualHidden_k, and the transformer's layer_k (TF1) or Layer_k (TF2).
_BLOCK = re.compile(r"((?:[^/]+/)*?(?:ResidualHidden|[Ll]ayer)_)(\d+)/")
_CALL = re.compile(r"^((Stateful)?PartitionedCall(_\d+)?/)+")


def short_name(tensor: str) -> str:
    """Return a tensor's name within its function, as the model's author wrote it."""
    return _CALL.sub("", tensor).removesuffix(":0")


def block_tensors(dataflow: Dataflow) -> list[str]:
    """Return the tensor that enters each block of the deepest stack, then the last's output.

    The result is empty if the graph has no numbered blocks.
    """
    activations = dataflow.activations()
    stacks: defaultdict[str, defaultdict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name in dataflow.nodes:
        if name in activations and (match := _BLOCK.match(name)):
            stacks[match[1]][int(match[2])].add(name)
    if not stacks:
        return []
    blocks = [block for _, block in sorted(max(stacks.values(), key=len).items())]
    # Where a skip connection crosses the same border, the later tensor is the block's own.
    position = {name: index for index, name in enumerate(dataflow.nodes)}
    tensors = sorted(
        (tensor for tensor in dataflow.readers if node_of(tensor) in activations),
        key=lambda tensor: -position[node_of(tensor)],
    )
    borders = [
        [t for t in tensors if node_of(t) not in block and block.intersection(dataflow.readers[t])]
        for block in blocks
    ]
    last = blocks[-1]
    borders.append([t for t in tensors if node_of(t) in last and set(dataflow.readers[t]) - last])
    return [border[0] for border in borders] if all(borders) else []


def named_tensors(dataflow: Dataflow, names: Sequence[str]) -> list[str]:
    """Return the full names of the tensors in `names`. The end of a name will do, if unique."""
    activations, tensors = dataflow.activations(), []
    for name in names:
        node, _, index = name.partition(":")
        found = [full for full in dataflow.nodes if node in (full, short_name(full))]
        found = found or [full for full in dataflow.nodes if full.endswith(f"/{node}")]
        if len(found) > 1:
            raise LayerprobeError(
                f"tensors= names '{name}', which fits {len(found)} tensors, such as {found[0]} "
                f"and {found[1]}. Give more of its name."
            )
        if not found:
            guess = closest_match(node, map(short_name, sorted(activations)))
            known = ", ".join(map(short_name, block_tensors(dataflow))) or "none"
            raise LayerprobeError(
                f"tensors= names '{name}', but no such tensor leads to the model's output."
                + (f" Did you mean '{guess}'?" if guess else "")
                + f" Without tensors=, the layers are: {known}."
            )
        tensors.append(f"{found[0]}:{index or 0}")
    return tensors
