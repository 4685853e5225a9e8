"""Loading a TF1 or TF2 SavedModel into a TensorFlow session of its own, on the CPU.

A session, unlike `tf.saved_model.load`, can fetch any tensor, changes no process-wide setting and
frees its memory when it goes.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.lazy import torch
from layerprobe.encoders.use.dataflow import Dataflow
from layerprobe.encoders.use.files import GRAPH
from layerprobe.encoders.use.inlining import inline_calls
from layerprobe.encoders.use.untrained import untrained_values

_INSTALL = "Install it: pip install 'layerprobe[tensorflow]'"
_STRING = 7  # in TensorFlow's DataType


class GraphError(LayerprobeError):
    """The error for a graph that TensorFlow cannot load or run, or whose layers cannot be used."""


def require_tensorflow(name: str) -> None:
    """Raise unless TensorFlow is installed. This avoids importing it, which takes seconds."""
    if find_spec("tensorflow") is None:
        raise LayerprobeError(f"{name} needs TensorFlow. {_INSTALL}")


@cache
def tensorflow() -> Any:
    """Import and return TensorFlow, without its start-up messages."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # errors reach us as exceptions
    try:
        with _muted():
            import tensorflow as tf

            with _session(tf, tf.Graph()) as session, session.graph.as_default():
                session.run(tf.constant(0))  # the first run logs, whatever the level
    except ImportError as error:
        raise LayerprobeError(f"TensorFlow does not import: {error}. {_INSTALL}") from error
    tf.get_logger().setLevel("ERROR")
    return tf


@contextmanager
def _muted() -> Iterator[None]:
    """Discard what C++ writes to standard error."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _session(tf: Any, graph: Any) -> Any:
    config = tf.compat.v1.ConfigProto(
        device_count={"GPU": 0},  # it would reserve all of each GPU's memory
        intra_op_parallelism_threads=torch.get_num_threads(),
    )
    return tf.compat.v1.Session(graph=graph, config=config)


class TensorFlowGraph:
    """A loaded SavedModel, from which any tensor can be fetched for a batch of strings.

    With a `seed`, its variables are random. With `inline`, its function calls are inlined first.
    """

    def __init__(self, folder: Path, seed: int | None, inline: bool) -> None:
        self._tf, self._folder = tensorflow(), folder.absolute()
        meta = self._read()
        self._text, self.output = self._signature(meta)
        with self._explain_failures("load"), self._tf.Graph().as_default() as self.graph:
            if inline:
                inline_calls(meta, self._text, self.output)
            self.dataflow = Dataflow(meta.graph_def, self._text, self.output)
            saver = self._tf.compat.v1.train.import_meta_graph(meta, clear_devices=True)
            self._session = _session(self._tf, self.graph)
            if saver is not None:
                saver.restore(self._session, str(self._folder / "variables" / "variables"))
            self._fill_tables(meta)
            if seed is not None:
                self._randomize(seed)

    def run(self, tensors: Sequence[str], text: Sequence[str]) -> list[Any]:
        """Run a batch of sentences, and return the array of each of `tensors`."""
        with self._explain_failures("run"):
            return list(self._session.run(list(tensors), {self._text: np.array(text, object)}))

    @contextmanager
    def _explain_failures(self, action: str) -> Iterator[None]:
        """Turn TensorFlow's errors into a `GraphError` that says which `action` failed."""
        try:
            yield
        except (self._tf.errors.OpError, KeyError, ValueError) as error:
            cause: BaseException = error
            while isinstance(cause.__context__, self._tf.errors.OpError):
                cause = cause.__context__  # each wrapper buries the reason in stack traces
            raise GraphError(
                f"TensorFlow could not {action} {self._folder}: {first_line(cause):.400}. If the "
                "folder is incomplete, get it again. The multilingual models are not supported."
            ) from error

    def _read(self) -> Any:
        """Return the SavedModel's MetaGraphDef for inference."""
        from google.protobuf.message import DecodeError
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        path = self._folder / GRAPH
        try:
            graphs = SavedModel.FromString(path.read_bytes()).meta_graphs
        except DecodeError:
            graphs = []
        # A TF1 module's graph for inference has no tags. The one tagged "train" has dropout.
        for meta in graphs:
            if list(meta.meta_info_def.tags) in ([], ["serve"]):
                return meta
        raise LayerprobeError(f"{path} is truncated or has no graph for inference. Get it again.")

    def _signature(self, meta: Any) -> tuple[str, str]:
        """Return the names of the input tensor of strings and the output tensor of vectors."""
        signature = _default(meta.signature_def, "default", "serving_default")
        texts = list(signature.inputs.values()) if signature else []
        output = _default(signature.outputs, "default", "outputs") if signature else None
        if output is None or [text.dtype for text in texts] != [_STRING]:
            raise LayerprobeError(
                f"{self._folder} has no default signature from one tensor of strings to one of "
                "vectors. Use universal-sentence-encoder or -large; -lite is not supported."
            )
        return texts[0].name, output.name

    def _fill_tables(self, meta: Any) -> None:
        """Run the initialisers that fill the graph's lookup tables from its asset files."""
        from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

        packed = meta.collection_def["saved_model_assets"].any_list.value
        assets = meta.asset_file_def or [AssetFileDef.FromString(asset.value) for asset in packed]
        paths = {a.tensor_info.name: str(self._folder / "assets" / a.filename) for a in assets}
        outputs = meta.signature_def["__saved_model_init_op"].outputs
        steps = [output.name for output in outputs.values()]
        for key in ("saved_model_main_op", "legacy_init_op", "table_initializer"):
            if not steps:
                steps = self.graph.get_collection(key)
        self._session.run(steps, paths)

    def _randomize(self, seed: int) -> None:
        """Overwrite the graph's variables with untrained values."""
        tf, steps, feeds = self._tf, [], {}
        for name, values in untrained_values(self.dataflow, seed):
            variable = self.graph.get_tensor_by_name(f"{name}:0")
            new = tf.compat.v1.placeholder(tf.float32, values.shape)
            feeds[new] = values
            steps.append(
                tf.raw_ops.AssignVariableOp(resource=variable, value=new)
                if variable.dtype == tf.resource
                else tf.raw_ops.Assign(ref=variable, value=new).op
            )
        self._session.run(steps, feeds)


def _default(entries: Any, *names: str) -> Any:
    """Return the first entry with one of these names, or else the only public one, or None."""
    for name in names:
        if name in entries:
            return entries[name]
    public = [name for name in entries if not name.startswith("__")]
    return entries[public[0]] if len(public) == 1 else None
