"""InferSent's two versions behind the encoder protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import torch

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.files import local_path
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.ragged import Tokenized, counts_in
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.infersent import files
from layerprobe.encoders.infersent.network import InferSentNetwork
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.recurrent import RecurrentWeights, untrained
from layerprobe.encoders.request import EncoderRequest
from layerprobe.encoders.vectors.formats import sniff
from layerprobe.encoders.vectors.lexicon import Lexicon, twin_of
from layerprobe.encoders.vectors.tables import READER_VERSION, checksum, open_table
from layerprobe.encoders.words import bounded, split_nltk, tokenize_words

_CODE_VERSION = 1  # raise it when a change here alters stored values
_DEFAULTS = {
    "vectors": "",
    "padding": "masked",
    "batch_size": "64",
    "vocabulary_size": "all",
    **RANDOM_INIT_DEFAULTS,
}
_BOUNDARIES = {"infersent": ("<s>", "</s>"), "infersent2": ("<p>", "</p>")}


def _split_like_moses(text: str) -> list[str]:
    """Version 2 was trained on Moses' "don 't", where NLTK gives "do n't"."""
    return " ".join(split_nltk(text)).replace(" n't ", "n 't ").split()


def _count(settings: Mapping[str, str], key: str) -> int:
    value = settings[key]
    if not (value.isascii() and value.isdecimal() and 0 < int(value) < 2**32):
        raise LayerprobeError(f"{key} is '{value}'. Use a whole number from 1 to {2**32 - 1}.")
    return int(value)


class InferSent(Encoder):
    """Layer 0 is the word vectors, 1 the BiLSTM's states, and `output` their maximum."""

    def __init__(
        self, request: EncoderRequest, devices: Sequence[torch.device], precision: torch.dtype
    ) -> None:
        self._name = name = request.name.lower()
        settings = request.settings(_DEFAULTS)
        check_choice("InferSent padding", settings["padding"], ("masked", "faithful"))
        batch_size, self._seed = _count(settings, "batch_size"), random_init_seed(settings)
        if settings["padding"] == "masked" and settings["batch_size"] != _DEFAULTS["batch_size"]:
            raise LayerprobeError("batch_size is the authors' batch. Add --set padding=faithful.")
        whole = settings["vocabulary_size"] == "all"
        self._limit = None if whole else _count(settings, "vocabulary_size")
        # The authors' version 2 masks its padding, so being faithful to it changes nothing.
        self.stateful = settings["padding"] == "faithful" and name == "infersent"
        self._batch_size = batch_size if self.stateful else None
        self.splitter = "nltk" if name == "infersent" else "nltk, with Moses' negations"
        self._devices, self._precision = devices, precision

        vectors = local_path(settings["vectors"]) if settings["vectors"] else None
        self._model = files.locate_model(name, request.weights)
        self._vectors = files.locate_vectors(name, self._model, request.weights, vectors)
        checksums = [checksum(self._model), checksum(self._vectors)]
        marked = {"vectors": f"unofficial-{checksums[1][:8]}"} if vectors else {}
        request = replace(request, name=name, options={**request.options, **marked})
        self.label = request.label(_DEFAULTS, digest(checksums))
        self.identity: Mapping[str, object] = {
            "family": name,
            "code_version": [_CODE_VERSION, READER_VERSION],
            "weights_sha256": checksums[0],
            "vectors_sha256": checksums[1],
            "padded_batch_size": self._batch_size,
            "vocabulary_size": self._limit,
            "init_seed": self._seed,
        }

    @cached_property
    def _cells(self) -> list[RecurrentWeights]:
        cells = files.read_cells(self._model)
        files.check_width(self._model, cells, self._vectors, sniff(self._vectors).width)
        return cells if self._seed is None else untrained(cells, self._seed)

    @cached_property
    def layer_spec(self) -> LayerSpec:
        """The weights' shapes give the widths."""
        inputs, states = self._cells[0].weight_ih.shape[1], 2 * self._cells[0].size
        return LayerSpec({"0": inputs, "1": states, "output": states}, {"output": SENTENCE}, "max")

    @cached_property
    def _lexicon(self) -> Lexicon:
        table, twin = open_table(self._vectors), twin_of(self._seed)
        return Lexicon(table, twin, limit=self._limit, always=_BOUNDARIES[self._name])

    @cached_property
    def networks(self) -> Sequence[InferSentNetwork]:
        """One for each device."""
        cells = self._cells
        return [
            InferSentNetwork(self._lexicon, cells, self._batch_size, device, self._precision)
            for device in self._devices
        ]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Whatever has no vector is deleted before the LSTM, even a boundary token."""
        split = split_nltk if self._name == "infersent" else _split_like_moses
        text = bounded(tokenize_words(texts, pretokenized, split), *_BOUNDARIES[self._name])
        known = self._lexicon.covers(text.tokens)
        unknown = {files.TABLES[self._name]: counts_in(~known & ~text.special, text.tokens.lengths)}
        return replace(text, unknown=unknown).only(known)
