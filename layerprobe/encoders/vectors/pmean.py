"""The p-mean encoder: concatenated power means of word vectors (Rücklé et al. 2018)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from layerprobe.core.cuda import to_device
from layerprobe.core.devices import Hardware
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Tokenized, counts_in, gather_index, offsets_of
from layerprobe.core.reductions import pool, power_means
from layerprobe.encoders.base import Batch, Encoder, Forward, Network, Padding, Tap, manual_taps
from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed
from layerprobe.encoders.request import EncoderRequest
from layerprobe.encoders.vectors.formats import detect_format
from layerprobe.encoders.vectors.lexicon import Lexicon, table_seed
from layerprobe.encoders.vectors.sources import (
    SOURCES,
    locate,
    only_vector_file,
    vectors_as_weights,
)
from layerprobe.encoders.vectors.tables import READER_VERSION, cached_sha256, open_table
from layerprobe.encoders.words import tokenize_words

_CODE_VERSION = 1  # raise it when a change here alters stored values
_DEFAULTS = {"vectors": "", "lowercase": "tables", "cubic": "auto", **RANDOM_INIT_DEFAULTS}
TABLES = {"glove": False, "googlenews": False, "attract-repel": True, "morph-fitted": True}
"""The authors' tables in their order, and whether each is in lower case."""
_MEANS = 4  # mean, max, min and p = 3


def _locate(weights: Path | None) -> dict[str, Path]:
    """Return the files of the four official tables by name, or that of the user's one table."""
    sources = {name: SOURCES[f"pmean-{name}"] for name in TABLES}
    if weights is None:
        return {name: source.download() for name, source in sources.items()}
    if not weights.is_dir():
        return {"vectors": locate("pmean-glove", weights)}
    found = {name: path for name, source in sources.items() if (path := source.within(weights))}
    missing = [source.target.name for name, source in sources.items() if name not in found]
    if found and missing:
        raise LayerprobeError(
            f"{weights} lacks {', '.join(missing)}. Add them for p-mean's four tables, or name "
            "one file as --weights to use that table alone."
        )
    return found or {"vectors": only_vector_file(weights, missing)}


class PowerMeansNetwork(Network):
    """A network that looks tokens up in each table, and concatenates the tables' power means."""

    padding: Padding = "packed"
    cpu_batch_tokens = 16384

    def __init__(
        self,
        lexicons: Mapping[str, Lexicon],
        means: int,
        device: torch.device,
        precision: torch.dtype,
    ) -> None:
        self._means = means
        self._lexicons, self.device, self._precision = lexicons, device, precision
        self.taps: Mapping[str, Tap] = manual_taps([*map(str, range(len(lexicons))), "output"])

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Read the vectors of this text's words, and no others, from disk."""
        words, device = tokenized.tokens.vocabulary, self.device
        tables = [
            (lexicon.vectors(words).to(device, self._precision), lexicon.knows(words))
            for lexicon in self._lexicons.values()
        ]

        def forward(batch: Batch) -> None:
            ids = to_device(batch.ids, device)
            blocks = []
            for layer, (vectors, _) in enumerate(tables):
                if str(layer) in batch.layers:
                    self.taps[str(layer)].module(vectors[ids])
            for vectors, known in tables:
                kept = known[batch.ids]
                # Dropping words has upset the order by length, on which `pool` relies for speed.
                lengths = counts_in(kept, batch.lengths)
                order = np.argsort(lengths, kind="stable")
                index = gather_index(offsets_of(lengths)[order], lengths[order])
                tokens = vectors[to_device(batch.ids[kept][index], device)]
                width = vectors.shape[1]
                means = pool(power_means, tokens, lengths[order], _MEANS * width)
                blocks.append(means[to_device(np.argsort(order), device), : self._means * width])
            self.taps["output"].module(torch.cat(blocks, 1))

        return forward


class PowerMeans(Encoder):
    """The p-mean sentence encoder, over the authors' four tables or one of the user's.

    Each table is a layer, on the words that it knows. `output` joins their power means.
    """

    splitter = "moses"
    lookup = True

    def __init__(self, request: EncoderRequest, hardware: Hardware) -> None:
        request = vectors_as_weights(request)
        settings = request.settings(_DEFAULTS)
        self._seed = random_init_seed(settings)
        case = settings["lowercase"]
        check_choice("p-mean lowercase value", case, ("tables", "all", "none"))
        cubic = settings["cubic"].lower()
        check_choice("p-mean cubic value", cubic, ("auto", "true", "false"))
        self._hardware = hardware
        self._paths = _locate(request.weights)
        # The published model is 3600 wide, which leaves each of its four tables three means.
        published = cubic == "auto" and len(self._paths) == len(TABLES)
        self._means = _MEANS - 1 if published or cubic == "false" else _MEANS
        self._lowercase = {
            name: TABLES.get(name, False) if case == "tables" else case == "all"
            for name in self._paths
        }
        self._widths = [detect_format(path).width for path in self._paths.values()]
        checksums = [cached_sha256(path) for path in self._paths.values()]
        self.label = request.label(_DEFAULTS, digest(checksums))
        self.identity: Mapping[str, object] = {
            "family": "pmean",
            "code_version": [_CODE_VERSION, READER_VERSION],
            "weights_sha256": checksums,
            "lowercase": list(self._lowercase.values()),
            "means": self._means,
            "init_seed": self._seed,
        }

    @property
    def layer_spec(self) -> LayerSpec:
        """A layer for each table, numbered from 0 in the authors' order, and then `output`."""
        widths = {str(layer): width for layer, width in enumerate(self._widths)}
        axes = {layer: f"tokens-{name}" for layer, name in zip(widths, self._paths, strict=True)}
        widths["output"], axes["output"] = self._means * sum(self._widths), SENTENCE
        return LayerSpec(widths, axes, "pmean")

    @cached_property
    def _lexicons(self) -> dict[str, Lexicon]:
        return {
            name: Lexicon(
                open_table(path, lenient=name in TABLES),
                table_seed(self._seed, layer),
                self._lowercase[name],
            )
            for layer, (name, path) in enumerate(self._paths.items())
        }

    @cached_property
    def networks(self) -> Sequence[PowerMeansNetwork]:
        """One network for each device. They share the tables."""
        return [
            PowerMeansNetwork(self._lexicons, self._means, device, self._hardware.dtype)
            for device in self._hardware.devices
        ]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Keep as tokens the words that any table knows, and mark each table's subset of them."""
        text = tokenize_words(texts, pretokenized)
        known = {name: lexicon.covers(text.words) for name, lexicon in self._lexicons.items()}
        return replace(
            text,
            subsets={f"tokens-{name}": kept for name, kept in known.items()},
            unknown={name: counts_in(~kept, text.words.lengths) for name, kept in known.items()},
        ).only(np.logical_or.reduce(list(known.values())))
