"""Running ELMo with AllenNLP's own biLM, for `backend=allennlp`."""

from __future__ import annotations

import json
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import h5py

from layerprobe.core.cuda import exact_cudnn
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.lazy import no_grad, torch
from layerprobe.core.ragged import Tokenized, offsets_of
from layerprobe.encoders.base import Batch, Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.elmo.files import Architecture
from layerprobe.encoders.elmo.network import WARM_UP

if TYPE_CHECKING:
    from torch import Tensor

_INSTALL = """AllenNLP pins old versions of torch and transformers, so install it without them:
  pip install base58 boto3 dill google-cloud-storage lmdb more-itertools spacy
  pip install --no-deps allennlp==2.10.1 cached-path fairscale
In a checkout, `make test-allennlp` builds such an environment in .venv-allennlp."""
# AllenNLP imports these for features other than ELMo. They are absent, or no longer import.
_UNUSED = ("torchvision", "torchvision.ops", "torchvision.ops.boxes", "allennlp.common.push_to_hf")
_CHARACTERS = 50


def require_allennlp() -> None:
    """Raise unless AllenNLP is installed. This avoids importing it, which takes seconds."""
    if find_spec("allennlp") is None:
        raise LayerprobeError(f"backend=allennlp needs the allennlp package. {_INSTALL}")


def check_supported(architecture: Architecture, options: Path) -> None:
    """Raise unless the architecture has the settings that AllenNLP takes for granted."""
    if not architecture.residual or architecture.max_characters != _CHARACTERS:
        raise LayerprobeError(
            f"AllenNLP cannot run {options}: it needs use_skip_connections, and "
            f"max_characters_per_token of {_CHARACTERS}. Drop backend=allennlp."
        )


@cache
def allennlp_elmo() -> Any:
    """Import and return `allennlp.modules.elmo`, with stand-ins for its unused dependencies."""
    # transformers would take the stand-ins for torchvision itself, so it goes first.
    import_module("transformers.models.bert.modeling_bert")
    stand_ins = {name: ModuleType(name) for name in _UNUSED if name not in sys.modules}
    for module in stand_ins.values():
        vars(module)["push_to_hf"] = None
    sys.modules.update(stand_ins)
    try:
        with warnings.catch_warnings(action="ignore"):
            return import_module("allennlp.modules.elmo")
    except ImportError as error:
        raise LayerprobeError(
            f"AllenNLP does not import: {first_line(error)}. {_INSTALL}"
        ) from error
    finally:
        for name in stand_ins:
            del sys.modules[name]


def build_bilm(architecture: Architecture, weights: Mapping[str, Tensor]) -> Any:
    """Build AllenNLP's `_ElmoBiLm` with these weights.

    It only reads files, so the weights, which may be untrained, go through a temporary one.
    """
    cnn = {
        "activation": architecture.activation,
        "embedding": {"dim": architecture.char_width},
        "filters": architecture.filters,
        "max_characters_per_token": architecture.max_characters,
        "n_highway": architecture.highways,
    }
    lstm = {
        "cell_clip": architecture.cell_clip,
        "dim": architecture.cell,
        "n_layers": architecture.layers,
        "proj_clip": architecture.projection_clip,
        "projection_dim": architecture.projection,
        "use_skip_connections": architecture.residual,
    }
    bilm = allennlp_elmo()._ElmoBiLm
    with tempfile.TemporaryDirectory() as folder, torch.random.fork_rng([]):
        options, values = Path(folder, "options.json"), Path(folder, "weights.hdf5")
        options.write_text(json.dumps({"char_cnn": cnn, "lstm": lstm}))
        with h5py.File(values, "w", locking=False) as file:
            file.update({name: tensor.numpy() for name, tensor in weights.items()})
        return bilm(str(options), str(values)).eval()


class AllenNlpNetwork(Network):
    """AllenNLP's biLM on one device. The layers are its activations, less the boundary tokens.

    `state_mode` is the option `state`: 'warm', 'zero' or 'carry'.
    """

    padding: Padding = "packed"
    cpu_batch_tokens = 2048

    def __init__(self, bilm: Any, state_mode: str) -> None:
        self.device: torch.device = next(bilm.parameters()).device
        self.taps: Mapping[str, Tap] = manual_taps(map(str, range(bilm.num_layers)))
        self._bilm, self._carry = bilm, state_mode == "carry"
        self._initial: Sequence[Tensor] | None = None
        if state_mode == "warm":
            for sentence in WARM_UP:
                _, self._initial = self._run([sentence.split()], self._initial)

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Return a forward pass that begins from the initial state."""
        vocabulary, state = tokenized.tokens.vocabulary, self._initial

        def forward(batch: Batch) -> None:
            nonlocal state
            words, edges = [vocabulary[i] for i in batch.ids], offsets_of(batch.lengths)
            sentences = [words[start:stop] for start, stop in pairwise(edges)]
            pieces = []
            for group in self._groups(sentences):
                layers, final = self._run(group, state)
                if self._carry:
                    state = final
                pieces += [
                    layers[:, row, 1 : len(sentence) + 1] for row, sentence in enumerate(group)
                ]
            for tap, values in zip(self.taps.values(), torch.cat(pieces, 1), strict=True):
                tap.module(values)

        return forward

    def _groups(self, sentences: list[list[str]]) -> Iterator[list[list[str]]]:
        """Split sentences, longest first, into groups that are each at most half padding."""
        while sentences:
            size = 1 if self._carry else sum(2 * len(s) >= len(sentences[0]) for s in sentences)
            yield sentences[:size]
            sentences = sentences[size:]

    @no_grad()
    def _run(
        self, sentences: list[list[str]], state: Sequence[Tensor] | None
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Run each sentence from `state`, which has one row.

        Return the activations, (layers, sentences, length + 2, width), and the final states.
        """
        # batch_to_ids needs a word somewhere, so one more row goes in and is dropped.
        ids = allennlp_elmo().batch_to_ids([*sentences, ["."]])[:-1]
        lstm = self._bilm._elmo_lstm
        # Left alone, it would start each row where that row of the previous batch ended.
        if state is None:
            lstm._states = None
        else:
            lstm._states = tuple(part.repeat(1, len(sentences), 1) for part in state)
        with exact_cudnn():
            layers = torch.stack(self._bilm(ids.to(self.device))["activations"])
        return layers, tuple(part.to(layers.dtype) for part in lstm._states)
