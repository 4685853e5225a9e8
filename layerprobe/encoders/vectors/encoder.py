"""The encoder for a table of static word vectors: GloVe, fastText or word2vec."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from layerprobe.core.cuda import to_device
from layerprobe.core.devices import Hardware
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Tokenized, counts_in
from layerprobe.encoders.base import Encoder, Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.request import EncoderRequest, is_true
from layerprobe.encoders.vectors.formats import detect_format
from layerprobe.encoders.vectors.lexicon import Lexicon, table_seed
from layerprobe.encoders.vectors.sources import locate, vectors_as_weights
from layerprobe.encoders.vectors.tables import READER_VERSION, cached_sha256, open_table
from layerprobe.encoders.words import tokenize_words

_CODE_VERSION = 1  # raise it when a change here alters stored values
_DEFAULTS = {"vectors": "", "lowercase": "false", **RANDOM_INIT_DEFAULTS}


class LookupNetwork(Network):
    """A network of one layer that looks up each token's vector.

    `vectors` maps a list of words to a (words, width) tensor.
    """

    padding: Padding = "packed"
    cpu_batch_tokens = 8192  # a larger batch of 300-wide vectors outgrows the cache

    def __init__(
        self,
        vectors: Callable[[Sequence[str]], torch.Tensor],
        device: torch.device,
        precision: torch.dtype,
    ) -> None:
        self._vectors, self.device, self._precision = vectors, device, precision
        self.taps: Mapping[str, Tap] = manual_taps(["0"])

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Read the vectors of this text's words, and no others, from disk."""
        vectors = self._vectors(tokenized.tokens.vocabulary)
        vectors = vectors.to(self.device, self._precision)
        return lambda batch: self.taps["0"].module(vectors[to_device(batch.ids, self.device)])


class WordVectors(Encoder):
    """An encoder whose only layer, 0, is a table of word vectors.

    A word without a vector has no token, as in SentEval's baseline.
    """

    splitter = "moses"
    lookup = True

    def __init__(self, request: EncoderRequest, hardware: Hardware) -> None:
        request = vectors_as_weights(request)
        settings = request.settings(_DEFAULTS)
        self._lowercase, self._seed = is_true(settings, "lowercase"), random_init_seed(settings)
        self._name, self._hardware = request.name, hardware
        self._path = locate(request.name, request.weights)
        self._width = detect_format(self._path).width
        sha256 = cached_sha256(self._path)
        self.label = request.label(_DEFAULTS, sha256)
        self.identity: Mapping[str, object] = {
            "family": request.name,
            "code_version": [_CODE_VERSION, READER_VERSION],
            "weights_sha256": sha256,
            "lowercase": self._lowercase,
            "init_seed": self._seed,
        }

    @property
    def layer_spec(self) -> LayerSpec:
        """One layer, as wide as the table."""
        return LayerSpec({"0": self._width})

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(open_table(self._path), table_seed(self._seed), self._lowercase)

    @cached_property
    def networks(self) -> Sequence[LookupNetwork]:
        """One network for each device. They share the table."""
        return [
            LookupNetwork(self._lexicon.vectors, device, self._hardware.dtype)
            for device in self._hardware.devices
        ]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Split `texts` into words, and keep as tokens those that have a vector."""
        text = tokenize_words(texts, pretokenized)
        known = self._lexicon.covers(text.words)
        unknown = {self._name: counts_in(~known, text.words.lengths)}
        return replace(text, unknown=unknown).only(known)
