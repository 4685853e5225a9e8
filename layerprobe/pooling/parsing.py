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
from layerprobe.pooling.steps import STEPS, PoolingStep, named_step, step_chain
from layerprobe.pooling.token_steps import TOKEN_STEPS, by_span

NONE = "none"
"""The pooling of a layer that has one vector per sentence already."""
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
    def step_chain(self) -> list[PoolingStep]:
        """Return the record of each of `steps`."""
        return step_chain(self.steps)

    @property
    def token_steps(self) -> tuple[str, ...]:
        """Return the steps that choose the tokens, which all its poolers share."""
        return self.poolers[0].token_steps if self.poolers else ()

    @property
    def by_span(self) -> bool:
        """Return whether it gives a vector for each span, and not for each sentence."""
        return by_span(self.token_steps)

    @property
    def label(self) -> str:
        """Return the pooling's name in results, such as 'mean+max/l2'."""
        names = "+".join(pooler.name for pooler in self.poolers) or NONE
        return "/".join([names, *self.token_steps, *self.steps])


def parse_poolings(text: CommaList, options: PoolingOptions) -> list[Pooling]:
    """Parse a comma list such as `mean,mean+max/l2`, dropping duplicates."""
    return list(dict.fromkeys(_parse(entry, options) for entry in parse_list(text, "pooling")))


def pooling_label(entry: str) -> str:
    """Return how results spell one entry of `--pooling`: 'first/l2' for 'CLS/l2'.

    The entry is not validated.
    """
    head, *steps = entry.lower().replace(" ", "").split("/")
    names = "+".join(_ALIASES.get(name, name) for name in head.split("+"))
    token_steps, vector_steps = _by_kind(steps)
    return "/".join([names or NONE, *token_steps, *vector_steps])


def _by_kind(steps: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the steps that choose tokens, in their registry's order, and the others as written."""
    return (
        tuple(step for step in TOKEN_STEPS if step in steps),
        tuple(step for step in steps if step not in TOKEN_STEPS),
    )


def _parse(entry: str, options: PoolingOptions) -> Pooling:
    """Parse and validate one entry of `--pooling`."""
    head, *steps = entry.lower().replace(" ", "").split("/")
    for step in steps:
        if step not in TOKEN_STEPS and named_step(step) is None:
            hint = "Write mean+max/l2, or mean/dim128 for the first 128 dimensions."
            raise unknown_choice("pooling step", step, [*TOKEN_STEPS, *STEPS, "dimN"], hint)
    token_steps, vector_steps = _by_kind(steps)
    for step in steps[len(token_steps) :]:
        if step in TOKEN_STEPS:
            raise LayerprobeError(
                f"In '{entry}', /{step} acts on tokens. Write it once, before the other steps."
            )
    poolers = []
    names = [] if head in (NONE, "") else head.split("+")
    for name in names:
        if name not in POOLINGS and name not in _ALIASES and name not in plugins("poolings"):
            choices = [*POOLINGS, *_ALIASES, *plugins("poolings")]
            raise unknown_choice("pooling", name, choices, "Join them with + to concatenate.")
        drop = options.special_tokens == "drop"
        poolers.append(
            Pooler.named(_ALIASES.get(name, name), token_steps, drop, lambda: options.counts)
        )
    return Pooling(tuple(poolers), vector_steps)
