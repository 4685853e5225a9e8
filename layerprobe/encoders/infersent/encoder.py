"""The InferSent encoder, versions 1 and 2: its options, its identity and its tokenising."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from layerprobe.core.devices import Hardware
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.files import local_path
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.ragged import Tokenized, counts_in
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.infersent import files
from layerprobe.encoders.infersent.network import InferSentNetwork
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.recurrent import RecurrentWeights, untrained_recurrent_weights
from layerprobe.encoders.request import EncoderRequest
from layerprobe.encoders.vectors.formats import detect_format
from layerprobe.encoders.vectors.lexicon import Lexicon, table_seed
from layerprobe.encoders.vectors.tables import READER_VERSION, cached_sha256, open_table
from layerprobe.encoders.words import split_nltk, tokenize_words, with_boundaries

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
    """Split with NLTK, but turn its "do n't" into Moses' "don 't", as version 2 was trained."""
    return " ".join(split_nltk(text)).replace(" n't ", "n 't ").split()


def _count(settings: Mapping[str, str], key: str) -> int:
    """Return the option `key` as a positive integer."""
    value = settings[key]
    if not (value.isascii() and value.isdecimal() and 0 < int(value) < 2**32):
        raise LayerprobeError(f"{key} is '{value}'. Use a whole number from 1 to {2**32 - 1}.")
    return int(value)


class InferSent(Encoder):
    """An encoder for InferSent's max-pooled BiLSTM.

    Layer 0 is the word vectors, 1 the BiLSTM's states, and `output` their maximum.
    """

    def __init__(self, request: EncoderRequest, hardware: Hardware) -> None:
        self._name = name = request.name.lower()
        settings = request.settings(_DEFAULTS)
        check_choice("InferSent padding", settings["padding"], ("masked", "faithful"))
        batch_size = _count(settings, "batch_size")
        self._seed = random_init_seed(settings)
        if settings["padding"] == "masked" and settings["batch_size"] != _DEFAULTS["batch_size"]:
            raise LayerprobeError("batch_size is the authors' batch. Add --set padding=faithful.")
        whole = settings["vocabulary_size"] == "all"
        self._limit = None if whole else _count(settings, "vocabulary_size")
        # The authors' version 2 masks its padding, so being faithful to it changes nothing.
        self.stateful = settings["padding"] == "faithful" and name == "infersent"
        self._batch_size = batch_size if self.stateful else None
        self.splitter = "nltk" if name == "infersent" else "nltk, with Moses' negations"
        self._hardware = hardware

        vectors = local_path(settings["vectors"]) if settings["vectors"] else None
        self._model = files.locate_model(name, request.weights)
        self._vectors = files.locate_vectors(name, self._model, request.weights, vectors)
        model_sha256, vectors_sha256 = cached_sha256(self._model), cached_sha256(self._vectors)
        marked = {"vectors": f"unofficial-{vectors_sha256[:8]}"} if vectors else {}
        request = replace(request, name=name, options={**request.options, **marked})
        self.label = request.label(_DEFAULTS, digest([model_sha256, vectors_sha256]))
        self.identity: Mapping[str, object] = {
            "family": name,
            "code_version": [_CODE_VERSION, READER_VERSION],
            "weights_sha256": model_sha256,
            "vectors_sha256": vectors_sha256,
            "padded_batch_size": self._batch_size,
            "vocabulary_size": self._limit,
            "init_seed": self._seed,
        }

    @cached_property
    def _directions(self) -> list[RecurrentWeights]:
        """The weights of the forward LSTM and of the backward one."""
        directions = files.read_recurrent_weights(self._model)
        width = detect_format(self._vectors).width
        files.check_width(self._model, directions, self._vectors, width)
        if self._seed is None:
            return directions
        return untrained_recurrent_weights(directions, self._seed)

    @cached_property
    def layer_spec(self) -> LayerSpec:
        """The three layers, with widths from the weights' shapes."""
        inputs, states = self._directions[0].weight_ih.shape[1], 2 * self._directions[0].size
        return LayerSpec({"0": inputs, "1": states, "output": states}, {"output": SENTENCE}, "max")

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(
            open_table(self._vectors),
            table_seed(self._seed),
            limit=self._limit,
            always=_BOUNDARIES[self._name],
        )

    @cached_property
    def networks(self) -> Sequence[InferSentNetwork]:
        """One network for each device."""
        directions = self._directions
        return [
            InferSentNetwork(
                self._lexicon, directions, self._batch_size, device, self._hardware.dtype
            )
            for device in self._hardware.devices
        ]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Split `texts` into words between boundary tokens, and drop any that has no vector.

        Even a boundary token is dropped before the LSTM if the table lacks it.
        """
        split = split_nltk if self._name == "infersent" else _split_like_moses
        text = with_boundaries(tokenize_words(texts, pretokenized, split), *_BOUNDARIES[self._name])
        known = self._lexicon.covers(text.tokens)
        unknown = {files.TABLES[self._name]: counts_in(~known & ~text.special, text.tokens.lengths)}
        return replace(text, unknown=unknown).only(known)
