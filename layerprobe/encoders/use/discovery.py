"""Which of a graph's tensors are its layers."""

import re
from collections import defaultdict
from collections.abc import Sequence

from layerprobe.core.errors import LayerprobeError, closest_match
from layerprobe.encoders.use.wiring import GraphNodes, node_of

# The DAN's blocks are ResidualHidden_k, and the transformer's layer_k (TF1) or Layer_k (TF2).
_BLOCK = re.compile(r"((?:[^/]+/)*?(?:ResidualHidden|[Ll]ayer)_)(\d+)/")
_CALL = re.compile(r"^((Stateful)?PartitionedCall(_\d+)?/)+")


def short_name(tensor: str) -> str:
    """Its name within its function, as the model's author wrote it."""
    return _CALL.sub("", tensor).removesuffix(":0")


def block_tensors(wiring: GraphNodes) -> list[str]:
    """What enters each block of the graph's deepest stack, then what leaves the last one."""
    activations = wiring.activations()
    stacks: defaultdict[str, defaultdict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name in wiring.nodes:
        if name in activations and (match := _BLOCK.match(name)):
            stacks[match[1]][int(match[2])].add(name)
    if not stacks:
        return []
    blocks = [block for _, block in sorted(max(stacks.values(), key=len).items())]
    # Where a skip connection crosses the same border, the later tensor is the block's own.
    place = {name: index for index, name in enumerate(wiring.nodes)}
    flows = sorted(
        (tensor for tensor in wiring.readers if node_of(tensor) in activations),
        key=lambda tensor: -place[node_of(tensor)],
    )
    borders = [
        [t for t in flows if node_of(t) not in block and block.intersection(wiring.readers[t])]
        for block in blocks
    ]
    last = blocks[-1]
    borders.append([t for t in flows if node_of(t) in last and set(wiring.readers[t]) - last])
    return [border[0] for border in borders] if all(borders) else []


def named_tensors(wiring: GraphNodes, names: Sequence[str]) -> list[str]:
    """The tensors that the user means. The end of a name will do, if only one ends so."""
    activations, tensors = wiring.activations(), []
    for name in names:
        node, _, index = name.partition(":")
        found = [each for each in wiring.nodes if node in (each, short_name(each))]
        found = found or [each for each in wiring.nodes if each.endswith(f"/{node}")]
        if len(found) > 1:
            raise LayerprobeError(
                f"tensors= names '{name}', which fits {len(found)} tensors, such as {found[0]} "
                f"and {found[1]}. Give more of its name."
            )
        if not found:
            guess = closest_match(node, map(short_name, sorted(activations)))
            known = ", ".join(map(short_name, block_tensors(wiring))) or "none"
            raise LayerprobeError(
                f"tensors= names '{name}', but no such tensor leads to the model's output."
                + (f" Did you mean '{guess}'?" if guess else "")
                + f" Without tensors=, the layers are: {known}."
            )
        tensors.append(f"{found[0]}:{index or 0}")
    return tensors
