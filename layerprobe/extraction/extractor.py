"""An encoder together with its store."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from layerprobe.core import provenance
from layerprobe.core.devices import describe_device
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.memory import memory_cap
from layerprobe.core.messages import logger
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.corpus import Corpus, CorpusPlan, make_plan
from layerprobe.extraction.pipeline import OutputArrays, fill_part
from layerprobe.extraction.settings import Settings
from layerprobe.store.cache import store_path
from layerprobe.store.index import write_index
from layerprobe.store.part import ArrayName, Part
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


class CannotLoad(LayerprobeError):
    """The weights did not load, so no text can be extracted."""


class Extractor:
    """An encoder together with its store.

    Nothing is written, and the weights may not even load, until there is work to do. The exception
    is a store whose weights were never checked, for which they load once.
    """

    def __init__(self, encoder: Encoder, settings: Settings, out: str | Path | None = None) -> None:
        self.encoder, self.settings = encoder, settings
        self.identity = {
            **encoder.identity,
            "precision": settings.precision,
            "dtype": settings.dtype,
        }
        self.key = digest(self.identity)
        self.path = store_path(settings.cache, out, encoder.label, self.key)
        self.filler: Callable[[Work], None] | None = None
        """Does the work of `fill` elsewhere, if set."""
        self._header = find_header(self.path, self.key)
        if self._header is not None and self._header.key != self.key:
            theirs = self._header.identity
            differ = [k for k, v in self.identity.items() if digest(theirs.get(k)) != digest(v)]
            raise LayerprobeError(
                f"{self.path} holds {self._header.encoder}, extracted with another "
                f"{', '.join(differ)}. Use the same encoder and options, or another --out."
            )
        self._load_warnings_shown = False
        if self._header is not None and self._header.warnings is None and encoder.checks_weights:
            self._check_weights(self._header)

    def _check_weights(self, header: Header) -> None:
        """Load the encoder of an earlier release's store, which may hold weights that we refuse."""
        logger.info(
            f"Loading {self.encoder.label} to check it, since an earlier release made its store."
        )
        self._header = replace(header, warnings=self.encoder.load_warnings())
        self._load_warnings_shown = True
        with suppress(OSError, LayerprobeError):  # a finished store may be read-only
            rewrite_header(self.path, self._header)

    @cached_property
    def layer_spec(self) -> LayerSpec:
        """The encoder's layers; from the store if there is one, which spares loading the model."""
        return self.encoder.layer_spec if self._header is None else self._header.anatomy

    @property
    def has_header(self) -> bool:
        return self._header is not None

    def part(self, corpus: Corpus) -> Part:
        """Where this text lies, or will."""
        return part_at(self.path, corpus.key(self.encoder))

    def load(self) -> Header:
        """Load the weights, and give the header that a store made here and now would have."""
        try:
            device = self.encoder.networks[0].device
        except LayerprobeError as error:
            raise CannotLoad(str(error)) from error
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

    def create(self, header: Header) -> None:
        """Make the store, unless it is there."""
        create_store(self.path, header)
        self._header = read_header(self.path)
        self._load_warnings_shown = True  # by the load that gave the header

    def fill(self, work: Work) -> None:
        """Make these arrays whole. The next text is tokenised while this one is computed."""
        if not work:
            return
        if self.filler is not None:
            self.filler(work)
            return
        with memory_cap(None):  # or a cap could choose other kernels, which round otherwise
            self.create(self.load())
        with ThreadPoolExecutor(2) as background:
            upcoming = background.submit(make_plan, work[0][0], self.encoder)
            for done, (corpus, names) in enumerate(work, 1):
                plan, part = upcoming.result(), self.part(corpus)
                if done < len(work):
                    upcoming = background.submit(make_plan, work[done][0], self.encoder)
                self.declare(part, plan, corpus)
                writing = None
                if part.index_damage():
                    writing = background.submit(
                        write_index, part.path, plan.text, plan.rows, plan.axes
                    )
                fill_part(part, plan, self.encoder, names, self.settings.dtype, corpus.title)
                if writing is not None:
                    writing.result()

    def repair(self, corpus: Corpus, names: OutputArrays) -> None:
        """Recompute what is damaged in those of these arrays that have been begun, and are read."""
        begun = set(self.part(corpus).array_names())
        pooled = [name for name in names if name.pooling and not corpus.by_word]
        spared = {name.layer for name in pooled} - {n.layer for n in pooled if n not in begun}
        read = begun - set(map(ArrayName, spared))
        self.fill([(corpus, {name: names[name] for name in names if name in read})])
        self.encoder.unload()

    def declare(self, part: Part, plan: CorpusPlan, corpus: Corpus) -> None:
        """Make the part's group, or check that the one there has these tokens."""
        summary = plan.summary()
        if part.summary().get("tokens_digest") not in (None, summary["tokens_digest"]):
            raise LayerprobeError(
                f"{corpus.name} no longer tokenises as it did when {part.path} was written, "
                "probably after a library upgrade. Delete that folder to extract it afresh."
            )
        part.declare(summary)
        part.add_name(corpus.name, corpus.origin, corpus.training)

    def model_warnings(self) -> list[str]:
        """The warnings from opening and loading the encoder, as whole sentences.

        This does not load it: they come from the store, and are complete once that exists.
        """
        return [*self.encoder.opening_warnings, *self._load_warnings()]

    def text_warnings(self, corpus: Corpus) -> list[str]:
        """The oddities of an extracted text that can affect a score, as whole sentences."""
        oddities = self.part(corpus).oddities(any_coverage=False)
        return [f"{corpus.title}: {oddity}." for oddity in oddities]

    def _load_warnings(self) -> list[str]:
        return [] if self._header is None else self._header.warnings or []

    def report(self, corpus: Corpus) -> None:
        """Print this text's oddities, and once the load warnings if no load has printed them."""
        if not self._load_warnings_shown:
            self._load_warnings_shown = True
            for warning in self._load_warnings():
                logger.warning(warning)
        for oddity in self.part(corpus).oddities():
            logger.warning(f"{corpus.title}: {oddity}.")
