"""Inlining a TF2 SavedModel's nested functions, so that their tensors can be fetched."""

from collections.abc import Mapping
from typing import Any

from layerprobe.encoders.use.dataflow import Dataflow

_CALLS = ("StatefulPartitionedCall", "PartitionedCall")


def inline_calls(meta: Any, text: str, output: str) -> None:
    """Replace, within a MetaGraphDef, each function call that leads to `output` by its body.

    A body's nodes are named `call/node`. If the file does not describe its operations, calls stay.
    """
    graph = meta.graph_def
    functions = {function.signature.name: function for function in graph.library.function}
    operations = {op.name: op for op in meta.meta_info_def.stripped_op_list.op}
    operations |= {name: function.signature for name, function in functions.items()}

    def can_inline(node: Any) -> bool:
        body = functions[node.attr["f"].func.name].node_def if node.op in _CALLS else None
        return body is not None and all(inner.op in operations for inner in body)

    while calls := list(filter(can_inline, Dataflow(graph, text, output).nodes.values())):
        for call in calls:
            _inline(graph, call, functions[call.attr["f"].func.name], operations)


def _inline(graph: Any, call: Any, function: Any, operations: Mapping[str, Any]) -> None:
    """Copy `function`'s nodes into `graph`, and turn `call` into an IdentityN of their results."""
    control_inputs = [name for name in call.input if name.startswith("^")]
    arguments = [argument.name for argument in function.signature.input_arg]
    # Within a function, a tensor is an argument's name or `node:result:index`.
    names = dict(zip(arguments, call.input, strict=False))
    names |= {f"^{inner}": f"^{outer.partition(':')[0]}" for inner, outer in names.items()}
    for node in function.node_def:
        names[f"^{node.name}"] = f"^{call.name}/{node.name}"
        operation = operations[node.op]
        results = [
            f"{node.name}:{result.name}:{index}"
            for result in operation.output_arg
            for index in range(_count(node, operation, result))
        ]
        names |= {inner: f"{call.name}/{node.name}:{i}" for i, inner in enumerate(results)}
    for node in function.node_def:
        copy = graph.node.add()
        copy.CopyFrom(node)
        copy.name = f"{call.name}/{node.name}"
        copy.input[:] = [*map(names.__getitem__, node.input), *control_inputs]
        copy.attr.pop("_class", None)  # places it beside a node of the function, by name
    returned = [names[function.ret[result.name]] for result in function.signature.output_arg]
    call.input[:] = [*returned, *(names[f"^{name}"] for name in function.control_ret.values())]
    call.op, types = "IdentityN", list(call.attr["Tout"].list.type)
    call.attr.clear()
    call.attr["T"].list.type.extend(types)


def _count(node: Any, operation: Any, result: Any) -> int:
    """Return how many tensors one of a node's results has."""
    key = result.number_attr or result.type_list_attr
    if not key:
        return 1
    default = next(attr.default_value for attr in operation.attr if attr.name == key)
    value = node.attr.get(key, default)
    return int(value.i) if result.number_attr else len(value.list.type)
