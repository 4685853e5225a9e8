"""Tracing dependencies between the nodes of a GraphDef. Tensors are named `node:index`."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
FLOAT32 = 1  # in TensorFlow's DataType
# These make sizes and masks of their inputs, and pass no values on.
_SHAPE_AND_MASK_OPS = {
    "Shape",
    "ShapeN",
    "Size",
    "Rank",
    "ZerosLike",
    "OnesLike",
    "Equal",
    "NotEqual",
}


def node_of(tensor: str) -> str:
    """Return the name of the node that produces a tensor."""
    return tensor.partition(":")[0]


def shape_from_proto(proto: Any) -> list[int]:
    """Return a TensorShapeProto as a list of sizes."""
    return [dimension.size for dimension in proto.dim]


class Dataflow:
    """The nodes of a graph that lead to the tensor `output`, and who reads each tensor.

    `text` names the input tensor of strings.
    """

    def __init__(self, graph: Any, text: str, output: str) -> None:
        self._all = {node.name: node for node in graph.node}
        self.nodes: dict[str, Any] = {}
        """The nodes by name, each after its inputs."""
        self.readers: defaultdict[str, list[str]] = defaultdict(list)
        """For each tensor, the nodes that compute with its values."""
        seen, path = {node_of(output)}, [(node_of(output), self.inputs(node_of(output)))]
        while path:  # a deep graph would overflow recursion
            name, rest = path[-1]
            source = next((parent for parent in map(node_of, rest) if parent not in seen), None)
            if source is not None:
                seen.add(source)
                path.append((source, self.inputs(source)))
                continue
            path.pop()
            self.nodes[name] = self._all[name]
            if self.nodes[name].op not in _SHAPE_AND_MASK_OPS:
                for tensor in self.inputs(name):
                    self.readers[tensor].append(name)
        self._text = node_of(text)

    def inputs(self, name: str) -> Iterator[str]:
        """Yield the tensors that a node reads, looking through IdentityN, which bundles others."""
        for tensor in self._all[name].input:
            if not tensor.startswith("^"):
                while self._all[node_of(tensor)].op == "IdentityN":
                    tensor = self._all[node_of(tensor)].input[int(tensor.partition(":")[2] or 0)]
                yield tensor if ":" in tensor else f"{tensor}:0"

    def activations(self) -> set[str]:
        """Return the nodes whose values depend on both text and weights, unlike a mask's."""
        return self._downstream(self._is_text, True) & self._downstream(is_weight, True)

    def preprocessing(self) -> list[str]:
        """Return the nodes that follow from the text without any weight, in order."""
        found = self._downstream(self._is_text, False) - self._downstream(is_weight, False)
        return [name for name in self.nodes if name in found]

    def _is_text(self, node: Any) -> bool:
        return bool(node.name == self._text)

    def _downstream(self, is_source: Callable[[Any], bool], values_only: bool) -> set[str]:
        """Return the source nodes and all that depend on them.

        With `values_only`, a dependence through a shape or a mask does not count.
        """
        found: set[str] = set()
        for name, node in self.nodes.items():
            reads = not (values_only and node.op in _SHAPE_AND_MASK_OPS)
            if is_source(node) or (reads and found.intersection(map(node_of, self.inputs(name)))):
                found.add(name)
        return found


def is_weight(node: Any) -> bool:
    """Return whether a node is a float variable, or a matrix that was frozen into the graph."""
    if node.op not in (*VARIABLES, "Const") or node.attr["dtype"].type != FLOAT32:
        return False
    if node.op != "Const":
        return True
    value = node.attr["value"].tensor
    return (
        len(value.float_val) != 1
        and sum(size > 1 for size in shape_from_proto(value.tensor_shape)) > 1
    )
