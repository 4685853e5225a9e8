"""The Universal Sentence Encoder: its options, its identity and its choice of layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from layerprobe.core.devices import Hardware
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.messages import logger
from layerprobe.core.ragged import Tokenized
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.request import EncoderRequest
from layerprobe.encoders.use.discovery import block_tensors, named_tensors, short_name
from layerprobe.encoders.use.files import MODELS, fingerprint, locate
from layerprobe.encoders.use.network import GraphNetwork
from layerprobe.encoders.use.session import GraphError, TensorFlowGraph, require_tensorflow

_CODE_VERSION = 1  # raise it when a change here alters stored values


class UniversalEncoder(Encoder):
    """An encoder for the Universal Sentence Encoder's DAN and transformer models.

    Layer k is the input of the graph's block k, and the last numbered layer is the last block's
    output. `output` is the authors' sentence vector.
    """

    def __init__(self, request: EncoderRequest, hardware: Hardware) -> None:
        request = replace(request, name=request.name.lower())
        _, newest = MODELS[request.name]
        defaults = {"version": str(newest), "tensors": "auto", **RANDOM_INIT_DEFAULTS}
        settings = request.settings(defaults)
        check_choice(f"{request.name} version", settings["version"], map(str, range(1, newest + 1)))
        self._names = [name.strip() for name in settings["tensors"].split(",")]
        if not all(self._names):
            raise LayerprobeError(
                f"tensors is '{settings['tensors']}'. Give auto, none, or a comma list of names."
            )
        self._seed = random_init_seed(settings)
        if hardware.precision != "fp32":
            raise LayerprobeError(
                f"{request.name} runs its authors' graph, which is fp32 only. Drop --precision."
            )
        require_tensorflow(request.name)
        self._folder = locate(request.name, settings["version"], request.weights)
        checksum = fingerprint(self._folder)
        self.label = request.label(defaults, checksum)
        self.identity: Mapping[str, object] = {
            "family": "use",
            "code_version": _CODE_VERSION,
            "saved_model": checksum,
            "tensors": self._names,
            "init_seed": self._seed,
        }

    @property
    def layer_spec(self) -> LayerSpec:
        """The layers, as measured on sample sentences."""
        return self.networks[0].layer_spec

    @cached_property
    def networks(self) -> Sequence[GraphNetwork]:
        """A single network, which always runs on the CPU."""
        if self._names not in (["auto"], ["none"]):
            model = TensorFlowGraph(self._folder, self._seed, inline=True)
            return [GraphNetwork(self.label, model, named_tensors(model.dataflow, self._names))]
        problem = None
        if self._names == ["auto"]:
            try:
                return [self._discover()]
            except GraphError as error:
                problem = str(error)
        # The graph as it was saved is the safest, but random_init must see inside its functions.
        model = TensorFlowGraph(self._folder, self._seed, inline=self._seed is not None)
        network = GraphNetwork(self.label, model, [])
        if problem:
            logger.warning(f"{self.label} has only the layer output. {problem}")
        return [network]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Tokenise `texts` as the graph does. `pretokenized` makes no difference."""
        return self.networks[0].tokenize(texts)

    def _discover(self) -> GraphNetwork:
        """Build a network whose layers are the borders of the graph's blocks, and log them."""
        model = TensorFlowGraph(self._folder, self._seed, inline=True)
        if not (tensors := block_tensors(model.dataflow)):
            raise GraphError("Its graph has no numbered blocks. --set tensors= names inner layers.")
        network = GraphNetwork(self.label, model, tensors)
        names = "".join(f"\n  {i}: {short_name(tensor)}" for i, tensor in enumerate(tensors))
        logger.info(f"{self.label}: the layers are these tensors of its graph:{names}")
        return network
