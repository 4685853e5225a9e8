"""Parsing `--pooling` values such as `mean+max/l2` into poolers and post-processing steps."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from layerprobe.core.errors import LayerprobeError, check_choice, unknown_choice
from layerprobe.core.lists import CommaList, parse_list
from layerprobe.core.plugins import plugins
from layerprobe.pooling.pooler import Pooler
from layerprobe.pooling.poolings import POOLINGS
from layerprobe.pooling.sif import WordCounts
from layerprobe.pooling.steps import STEPS

NONE = "none"
"""The pooling of a layer that has one vector per sentence already."""
SKIP_FIRST = "skip-first"
_ALIASES = {"cls": "first", "weightedmean": "weighted-mean"}


@dataclass(frozen=True)
class PoolingOptions:
    """The options that affect pooling: `--special-tokens` and `--word-counts`."""

    special_tokens: str = "keep"
    word_counts: str | Path | None = None

    def __post_init__(self) -> None:
        check_choice("--special-tokens value", self.special_tokens, ("keep", "drop"))

    @cached_property
    def counts(self) -> WordCounts:
        """Return the word counts for SIF, which are read or downloaded on first use."""
        return WordCounts.read(self.word_counts)


@dataclass(frozen=True)
class Pooling:
    """One parsed entry of `--pooling`: poolers, whose vectors are concatenated, and then steps.

    The steps apply in the order written.
    """

    poolers: tuple[Pooler, ...]
    steps: tuple[str, ...]

    @property
    def label(self) -> str:
        """Return the pooling's name in results, such as 'mean+max/l2'."""
        skips = [SKIP_FIRST] if any(pooler.skip_first for pooler in self.poolers) else []
        names = "+".join(pooler.name for pooler in self.poolers) or NONE
        return "/".join([names, *skips, *self.steps])


def parse_poolings(text: CommaList, options: PoolingOptions) -> list[Pooling]:
    """Parse a comma list such as `mean,mean+max/l2`, dropping duplicates."""
    return list(dict.fromkeys(_parse(entry, options) for entry in parse_list(text, "pooling")))


def pooling_label(entry: str) -> str:
    """Return how results spell one entry of `--pooling`: 'first/l2' for 'CLS/l2'.

    The entry is not validated.
    """
    head, *steps = entry.lower().replace(" ", "").split("/")
    names = "+".join(_ALIASES.get(name, name) for name in head.split("+"))
    return "/".join([names or NONE, *steps])


def _parse(entry: str, options: PoolingOptions) -> Pooling:
    """Parse and validate one entry of `--pooling`."""
    head, *steps = entry.lower().replace(" ", "").split("/")
    for step in steps:
        if step != SKIP_FIRST and step not in STEPS:
            raise unknown_choice("pooling step", step, [SKIP_FIRST, *STEPS], "Write mean+max/l2.")
    if SKIP_FIRST in steps[1:]:
        raise LayerprobeError(
            f"In '{entry}', /{SKIP_FIRST} acts on tokens. Write it once, before the other steps."
        )
    poolers = []
    names = [] if head in (NONE, "") else head.split("+")
    for name in names:
        if name not in POOLINGS and name not in _ALIASES and name not in plugins("poolings"):
            choices = [*POOLINGS, *_ALIASES, *plugins("poolings")]
            raise unknown_choice("pooling", name, choices, "Join them with + to concatenate.")
        drop = options.special_tokens == "drop"
        poolers.append(
            Pooler.named(
                _ALIASES.get(name, name), SKIP_FIRST in steps, drop, lambda: options.counts
            )
        )
    return Pooling(tuple(poolers), tuple(step for step in steps if step != SKIP_FIRST))
