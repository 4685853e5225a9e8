"""The Skip-Thought encoder: its options, its identity and its tokenising."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from layerprobe.core.devices import Hardware
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.ragged import Strings, Tokenized, counts_in
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.recurrent import RecurrentWeights, untrained_recurrent_weights
from layerprobe.encoders.request import EncoderRequest, is_true
from layerprobe.encoders.skipthought import files
from layerprobe.encoders.skipthought.files import DICTIONARY, END, GRUS, TABLES, UNKNOWN
from layerprobe.encoders.skipthought.network import GruModel, SkipThoughtNetwork
from layerprobe.encoders.vectors.lexicon import Lexicon, table_seed
from layerprobe.encoders.vectors.tables import READER_VERSION, cached_sha256, cached_table
from layerprobe.encoders.words import split_nltk, tokenize_words, with_boundaries

_CODE_VERSION = 1  # raise it when a change here alters stored values
_SWITCHES = {"eos": "false", "normalize": "true", "retokenize": "false"}
_DEFAULTS = {"model": "combine", **_SWITCHES, **RANDOM_INIT_DEFAULTS}
_MODELS = {"combine": ["uni", "bi"], "uni": ["uni"], "bi": ["bi"]}


class SkipThought(Encoder):
    """An encoder for uni-skip, bi-skip or both side by side (combine-skip).

    Layer 0 is the embeddings, 1 the GRUs' states, and `output` their last states.
    """

    splitter = "nltk"

    def __init__(self, request: EncoderRequest, hardware: Hardware) -> None:
        request = replace(request, name=request.name.lower())
        settings = request.settings(_DEFAULTS)
        check_choice("Skip-Thought model", settings["model"], _MODELS)
        self._models, self._seed = _MODELS[settings["model"]], random_init_seed(settings)
        self._switches = {name: is_true(settings, name) for name in _SWITCHES}
        self._hardware = hardware
        self._folder = files.locate(self._models, request.weights)
        names = [DICTIONARY, *(kind[model] for model in self._models for kind in (TABLES, GRUS))]
        self._checksums = {name: cached_sha256(self._folder / name) for name in names}
        self.label = request.label(_DEFAULTS, digest(self._checksums))
        self.identity: Mapping[str, object] = {
            "family": "skipthought",
            "code_version": [_CODE_VERSION, READER_VERSION],
            "weights_sha256": self._checksums,
            "model": settings["model"],
            **self._switches,
            "init_seed": self._seed,
        }

    @cached_property
    def _directions(self) -> dict[str, list[RecurrentWeights]]:
        """For each model, the weights of its forward GRU and of any backward one."""
        directions = {
            name: files.read_recurrent_weights(self._folder / GRUS[name], name)
            for name in self._models
        }
        if self._seed is None:
            return directions
        # Each model has a stream of its own, so that combine-skip is still uni-skip and bi-skip.
        return {
            name: untrained_recurrent_weights(directions[name], self._seed, _random_stream(name))
            for name in directions
        }

    @cached_property
    def layer_spec(self) -> LayerSpec:
        """The three layers, with widths from the weights' shapes."""
        models = self._directions.values()
        inputs = sum(directions[0].weight_ih.shape[1] for directions in models)
        states = sum(weights.size for directions in models for weights in directions)
        return LayerSpec({"0": inputs, "1": states, "output": states}, {"output": SENTENCE})

    @cached_property
    def _lexicons(self) -> dict[str, Lexicon]:
        lexicons, dictionary = {}, self._folder / DICTIONARY
        for model, directions in self._directions.items():
            path, width = self._folder / TABLES[model], directions[0].weight_ih.shape[1]
            key = [self._checksums[DICTIONARY], self._checksums[path.name], width]
            table = cached_table(path, key, partial(files.read_embeddings, path, dictionary, width))
            lexicons[model] = Lexicon(table, table_seed(self._seed, _random_stream(model)))
            if self._switches["eos"] and not lexicons[model].knows([END]).all():
                raise LayerprobeError(f"{dictionary} has no line '{END}'. Use --set eos=false.")
        return lexicons

    @cached_property
    def networks(self) -> Sequence[SkipThoughtNetwork]:
        """One network for each device."""
        models = [GruModel(self._lexicons[name], self._directions[name]) for name in self._models]
        return [
            SkipThoughtNetwork(models, self._switches["normalize"], device, self._hardware.dtype)
            for device in self._hardware.devices
        ]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Split `texts` into words. A word that the dictionary lacks has the token UNK."""
        text = tokenize_words(texts, pretokenized and not self._switches["retokenize"], split_nltk)
        words = text.words
        known = self._lexicons[self._models[0]].knows(words.vocabulary)
        types = Strings.of(
            [[word if ok else UNKNOWN for word, ok in zip(words.vocabulary, known, strict=True)]]
        )
        text = replace(
            text,
            tokens=Strings(types.vocabulary, types.ids[words.ids], words.lengths),
            unknown={"skipthought": counts_in(~known[words.ids], words.lengths)},
        )
        return with_boundaries(text, None, END if self._switches["eos"] else None)


def _random_stream(model: str) -> int:
    """Return the number that keeps this model's random weights apart from the other's."""
    return list(GRUS).index(model)
