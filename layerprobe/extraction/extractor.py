"""Defines `Extractor`, the handle on one encoder and its store that all extraction code uses."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from layerprobe.core import provenance
from layerprobe.core.devices import describe_device
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.lists import CommaList, parse_list
from layerprobe.core.memory import memory_cap
from layerprobe.core.messages import logger, warn
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.corpus_plan import CorpusPlan, read_plan
from layerprobe.extraction.pipeline import OutputArrays
from layerprobe.extraction.settings import Settings
from layerprobe.store.cache import store_path
from layerprobe.store.part import Part, WholeText
from layerprobe.store.root import (
    Header,
    create_store,
    find_header,
    part_at,
    read_header,
    rewrite_header,
)

Work = Sequence[tuple[Corpus, OutputArrays]]
"""The arrays to make whole for each text."""


class Extractor:
    """An encoder together with its store.

    Nothing is written, and the weights may not even load, until there is work to do. The exception
    is a store whose weights were never checked, for which they load once.
    """

    def __init__(
        self,
        encoder: Encoder,
        settings: Settings,
        out: str | Path | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.encoder, self.settings = encoder, settings
        self.scratch = scratch
        """The folder for temporary files, on a worker that may not see the run folder."""
        self.identity = {
            **encoder.identity,
            "precision": settings.precision,
            "dtype": settings.dtype,
        }
        self.key = digest(self.identity)
        self.path = store_path(settings.cache, out, encoder.label, self.key)
        self._stored_plan: tuple[str, CorpusPlan] | None = None
        self._header = find_header(self.path, self.key)
        if self._header is not None and self._header.key != self.key:
            theirs = self._header.identity
            differ = [k for k, v in self.identity.items() if digest(theirs.get(k)) != digest(v)]
            raise LayerprobeError(
                f"{self.path} holds {self._header.encoder}, extracted with another "
                f"{', '.join(differ)}. Use the same encoder and options, or another --out."
            )
        self._load_warnings_shown = False
        if self._header is not None and self._header.is_incomplete and encoder.checks_weights:
            self._check_weights(self._header)

    def _check_weights(self, header: Header) -> None:
        """Load the encoder of an earlier release's store, which may hold weights that we refuse.

        The store's header gains the warnings and the attention heads, which that release left out.
        """
        logger.info(
            f"Loading {self.encoder.label} to check it, since an earlier release made its store."
        )
        warnings = self.encoder.load_warnings()
        self._header = replace(header, warnings=warnings, anatomy=self.encoder.layer_spec)
        self._load_warnings_shown = True
        with suppress(OSError, LayerprobeError):  # a finished store may be read-only
            rewrite_header(self.path, self._header)

    @cached_property
    def layer_spec(self) -> LayerSpec:
        """The encoder's layers; from the store if there is one, which spares loading the model."""
        if self._header is None or self.encoder.loads_on_opening:
            return self.encoder.layer_spec
        return self._header.anatomy

    @property
    def has_header(self) -> bool:
        """Whether the store exists."""
        return self._header is not None

    @property
    def store_created(self) -> str | None:
        """When the store was created, if it has been. This tells it from another at its path."""
        return None if self._header is None else self._header.created

    def part(self, corpus: Corpus) -> Part:
        """Return the part of the store that holds this text, or will."""
        return part_at(self.path, corpus.key(self.encoder))

    def require_layers(self, layers: Iterable[str] | None) -> None:
        """Say which layers will be computed next, or None for all. No others need be loaded."""
        memory = self.settings.memory
        # A local worker's cap may be just its share of the machine, which only probing keeps to.
        cap = None if memory is None or self.settings.workers else int(memory)
        self.encoder.require_layers(None if layers is None else set(layers), cap)

    def expect_layers(self, layers: CommaList) -> None:
        """Take note of `--layers` before it is parsed, which may load the encoder.

        If it plainly asks for the last layer, one load then serves both planning and extraction.
        """
        is_local = not (self.settings.workers or self.settings.scheduler)
        if is_local and {"all", "-1"} & set(parse_list(layers, "layers")):
            self.require_layers(None)

    def load(self) -> Header:
        """Load the weights, and return the header that a store made here and now would have."""
        with memory_cap(None):  # or a cap could choose other kernels, which round otherwise
            device = self.encoder.networks[0].device
        return Header(
            key=self.key,
            identity=self.identity,
            encoder=self.encoder.label,
            anatomy=self.encoder.layer_spec,
            created=provenance.now(),
            versions=provenance.versions(),
            hardware=describe_device(device),
            warnings=self.encoder.load_warnings(),
        )

    def unload(self) -> None:
        """Free the weights, and any plan that is kept. They load again if needed."""
        self._stored_plan = None
        self.encoder.unload()

    def create_store(self, header: Header, *, loaded_here: bool) -> None:
        """Create the store, unless it is there. `loaded_here` is False for a worker's header."""
        if loaded_here or self._header is None:  # without a store, planning loaded it here too
            self._load_warnings_shown = True
        create_store(self.path, header)
        self._header = read_header(self.path)

    def stored_plan(self, key: str, pretokenized: bool) -> CorpusPlan:
        """Return the plan in the index of the part `key`. It is kept for the next piece."""
        if self._stored_plan is None or self._stored_plan[0] != key:
            self._stored_plan = None  # so that two are never in memory together
            self._stored_plan = key, read_plan(part_at(self.path, key), self.encoder, pretokenized)
        return self._stored_plan[1]

    def declare_part(self, part: Part, plan: CorpusPlan, corpus: Corpus) -> None:
        """Create the part's group, or check that the one there has these tokens."""
        summary = plan.summary()
        if part.summary().get("tokens_digest") not in (None, summary["tokens_digest"]):
            raise LayerprobeError(
                f"{corpus.name} no longer tokenises as it did when {part.path} was written, "
                "probably after a library upgrade. Delete that folder to extract it afresh."
            )
        part.declare(summary)
        self.record_name(corpus)

    def record_name(self, corpus: Corpus) -> None:
        """Record a text's name in its part, and for a selection of rows, the text that has all."""
        whole = None
        if (source := corpus.selected_from) is not None:
            whole = WholeText(source.corpus.name, source.corpus.key(self.encoder))
        self.part(corpus).add_name(corpus.name, corpus.origin, corpus.training, whole)

    def model_warnings(self) -> list[str]:
        """Return the warnings from opening and loading the encoder, as whole sentences.

        This does not load it: they come from the store, and are complete once that exists.
        """
        return [*self.encoder.opening_warnings, *self._load_warnings()]

    def text_warnings(self, corpus: Corpus) -> list[str]:
        """Return the warnings about an extracted text that can affect a score, as sentences."""
        problems = self.part(corpus).text_warnings(any_coverage=False, place=corpus.place)
        of_prompt = self.encoder.prompt_warnings(corpus.prompt)
        return [*(f"{corpus.title}: {problem}." for problem in problems), *of_prompt]

    def _load_warnings(self) -> list[str]:
        return [] if self._header is None else self._header.warnings or []

    def report(self, corpus: Corpus) -> None:
        """Issue this text's warnings, and once the load warnings if no load has issued them."""
        if not self._load_warnings_shown:
            self._load_warnings_shown = True
            for warning in self._load_warnings():
                warn(warning)
        for problem in self.part(corpus).text_warnings(place=corpus.place):
            warn(f"{corpus.title}: {problem}.")
        for warning in self.encoder.prompt_warnings(corpus.prompt):
            warn(warning)
