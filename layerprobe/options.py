"""Every option, declared once: its type, default, help, and the keys that it enters.

The command line, study files and the checks on Python's keywords all come from these declarations.
This module imports nothing heavy, so that `layerprobe --help` stays quick.
"""
# ruff: noqa: RUF009  (`_option` returns a dataclass field, and no shared default)

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from layerprobe.core import value_types as types
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lists import CommaList
from layerprobe.core.value_types import ValueType

MAX_SEED = 2**32 - 1


class HelpGroup(StrEnum):
    """The headings under which `sweep --help` lists the options, in order."""

    SCORED = "What to score"
    PROBES = "Probes and baselines"
    ENCODER = "The encoder"
    FILES = "Files"
    HARDWARE = "Hardware"
    OTHER = "Other options"


@dataclass(frozen=True)
class Option:
    """One option: a keyword in Python, a flag on the command line, and a key in a study file."""

    default: Any
    type: ValueType
    help: str
    key: Literal["store", "cell"] | None
    """What another value makes us compute again: the whole store and its cells, only cells, or
    nothing. An option that just selects among cells, such as `layers`, enters the cells' keys."""
    choices: tuple[str, ...] = ()
    minimum: int | None = None
    maximum: int | None = None
    per_encoder: bool = False
    """Whether each encoder of a sweep may have a value of its own."""
    flag_name: str = ""
    """Its name on the command line and in study files, if that is not the keyword."""
    group: HelpGroup = HelpGroup.OTHER
    metavar: str | None = None
    """What stands for its value in the help, such as DIR."""

    def check(self, name: str, value: Any) -> Any:
        """Return `value` in its plain form, or raise an error that says what is accepted."""
        if value is None and self.default is None:
            return None
        value = self.type.check(name, value)
        if self.choices:
            check_choice(f"{name} value", value, self.choices)
        too_low = self.minimum is not None and value < self.minimum
        if self.maximum is not None and (too_low or value > self.maximum):
            allowed = f"a number from {self.minimum} to {self.maximum}"
            raise LayerprobeError(f"{name} is {value}. Use {allowed}.")
        if too_low:
            raise LayerprobeError(
                f"{name} is {value}. Use {self.minimum} or more, or leave it out."
            )
        return value


def _option(default: Any, type: ValueType, help: str, **details: Any) -> Any:
    """Declare a dataclass field that is an `Option`."""
    return field(default=default, metadata={"option": Option(default, type, help, **details)})


@dataclass(frozen=True)
class SharedOptions:
    """The options that `extract` and `sweep` share: how to open, run and store an encoder."""

    weights: str | Path | None = _option(
        None,
        types.PATH,
        "A local file or folder of weights, instead of the download.",
        group=HelpGroup.ENCODER,
        metavar="PATH",
        key="store",
        per_encoder=True,
    )
    options: Mapping[str, object] | None = _option(
        None,
        types.PAIRS,
        "An option of the encoder, such as max_length=128, long=windows or random_init=true. "
        "Repeat it for several.",
        group=HelpGroup.ENCODER,
        metavar="KEY=VALUE",
        key="store",
        per_encoder=True,
        flag_name="set",
    )
    data: str | Path | None = _option(
        None,
        types.PATH,
        "SentEval's data folder (or set LAYERPROBE_DATA). Without it, tasks are downloaded.",
        group=HelpGroup.FILES,
        metavar="DIR",
        key=None,  # the files' content enters the keys, but not where they lie
    )
    cache: str | Path | None = _option(
        None,
        types.PATH,
        "Where to store activations: a folder or an S3 URL (or set LAYERPROBE_CACHE). Default: "
        "./cache.",
        group=HelpGroup.FILES,
        metavar="DIR",
        key=None,
    )
    keep: str = _option(
        "auto",
        types.TEXT,
        "What to store: tokens, which serve any later pooling; pooled, which is far smaller; or "
        "auto, for tokens if they fit in half the free disk.",
        group=HelpGroup.FILES,
        metavar="WHAT",
        key=None,
        choices=("tokens", "pooled", "auto"),
    )
    special_tokens: str = _option(
        "keep",
        types.TEXT,
        "keep or drop tokens such as [CLS] when pooling.",
        group=HelpGroup.ENCODER,
        metavar="HOW",
        key="cell",
        choices=("keep", "drop"),
        per_encoder=True,
    )
    word_counts: str | Path | None = _option(
        None,
        types.PATH,
        "For sif pooling: a word and its count on each line. Default: the SIF authors' Wikipedia "
        "counts.",
        group=HelpGroup.ENCODER,
        metavar="FILE",
        key="cell",
    )
    device: str = _option(
        "auto",
        types.DEVICE,
        "Where to compute: auto, cpu, mps, cuda, or several GPUs, as in cuda:0,cuda:1.",
        group=HelpGroup.HARDWARE,
        metavar="NAME",
        key=None,
    )
    precision: str = _option(
        "fp32",
        types.TEXT,
        "The model's arithmetic: fp32, bf16 or fp16.",
        group=HelpGroup.HARDWARE,
        metavar="TYPE",
        key="store",
        choices=("fp32", "bf16", "fp16"),
        per_encoder=True,
    )
    dtype: str = _option(
        "float16",
        types.DTYPE,
        "How token vectors are stored: float16 or float32.",
        group=HelpGroup.FILES,
        metavar="TYPE",
        key="store",
        choices=("float16", "float32"),
    )
    seed: int = _option(
        1111,
        types.WHOLE_NUMBER,
        "The seed of the probes, of --limit, and of the splits of your own data.",
        group=HelpGroup.PROBES,
        metavar="N",
        key="cell",
        minimum=0,
        maximum=MAX_SEED,
    )
    limit: int | None = _option(
        None,
        types.WHOLE_NUMBER,
        "For a first look: at most N rows of each split, with the classes in proportion.",
        group=HelpGroup.SCORED,
        metavar="N",
        key="cell",
        minimum=1,
    )
    memory: str | int | None = _option(
        None,
        types.SIZE,
        "A cap on memory, such as 8GB. With workers, it is for each.",
        group=HelpGroup.HARDWARE,
        metavar="SIZE",
        key=None,
    )
    workers: int | None = _option(
        None,
        types.WHOLE_NUMBER,
        "Share the work among N local Dask workers.",
        group=HelpGroup.HARDWARE,
        metavar="N",
        key=None,
        minimum=1,
    )
    scheduler: str | None = _option(
        None,
        types.SCHEDULER,
        "Run on the Dask cluster at this address.",
        group=HelpGroup.HARDWARE,
        metavar="ADDRESS",
        key=None,
    )


@dataclass(frozen=True)
class SweepOptions:
    """The options that say which cells a sweep scores, and where it saves them."""

    tasks: Any = _option(
        "starter",
        types.TASKS,
        "Your own tables, built-in tasks or their groups, between commas: my.csv, demo, MR, "
        "probing, all. Also TREEBANK@target=upos, a BEIR folder, or mteb:NAME.",
        group=HelpGroup.SCORED,
        metavar="LIST",
        key="cell",
        per_encoder=True,
    )
    test_on: Any = _option(
        None,
        types.TASKS,
        "Further tables on which to test each trained probe. Their scores are listed as SOURCE -> "
        "TARGET.",
        group=HelpGroup.SCORED,
        metavar="LIST",
        key=None,  # it adds cells, and changes none
    )
    layers: CommaList = _option(
        "all",
        types.NAMES,
        "The layers, between commas: all, 6, -1 (the last), 1-4, output, 6.attn, 6.head3. "
        "avg:1+12, concat:all and mix:all (a learnt mix) combine several. Layer 0 is the "
        "embeddings.",
        group=HelpGroup.SCORED,
        metavar="LIST",
        key="cell",
        per_encoder=True,
    )
    pooling: CommaList | None = _option(
        None,
        types.NAMES,
        "How token vectors become one vector for a text: mean, max, min, first (or cls), last, "
        "weighted-mean, sif or pmean. mean+max concatenates two. Steps follow a slash, as in "
        "mean/l2. These choose tokens: /assistant, /user, /system, /last-turn, /content, /span, "
        "/skip-first. These change the vector: /standardize, /whiten, /l2, /dim128 (the first 128 "
        "dimensions). Default: the encoder's own.",
        group=HelpGroup.SCORED,
        metavar="LIST",
        key="cell",
        per_encoder=True,
    )
    protocol: str | None = _option(
        None,
        types.TEXT,
        "Which probe to train, and how; see Protocols below. Default: auto.",
        group=HelpGroup.PROBES,
        metavar="NAME",
        key="cell",
    )
    metric: str | None = _option(
        None,
        types.TEXT,
        "The main metric, which chooses the layer and is drawn, such as macro_f1 or auroc. "
        "Default: each task's own.",
        group=HelpGroup.PROBES,
        metavar="NAME",
        key="cell",
    )
    controls: CommaList | None = _option(
        None,
        types.NAMES_OR_FALSE,
        "Baselines to score too, such as majority (the commonest class), tfidf (the words alone), "
        "untrained (random weights) or shuffled (shuffled labels); or all.",
        group=HelpGroup.PROBES,
        metavar="LIST",
        key=None,  # it adds cells, and changes none
        per_encoder=True,
    )
    seeds: int = _option(
        1,
        types.WHOLE_NUMBER,
        "Train each probe with N seeds, and report the spread.",
        group=HelpGroup.PROBES,
        metavar="N",
        key=None,  # it adds cells, and changes none
        minimum=1,
        per_encoder=True,
    )
    out: str | Path | None = _option(
        None,
        types.PATH,
        "The run's folder, for the scores and the report. Default: one in ./runs.",
        group=HelpGroup.FILES,
        metavar="DIR",
        key=None,
    )


def option_names(group: type[SharedOptions | SweepOptions]) -> list[str]:
    """Return the keywords of a group of options, in the order of their declaration."""
    return [declared.name for declared in fields(group)]


OPTIONS: dict[str, Option] = {
    declared.name: declared.metadata["option"]
    for group in (SweepOptions, SharedOptions)
    for declared in fields(group)
}
"""Every option by its keyword."""


def flag_of(keyword: str) -> str:
    """Return the flag for a keyword, such as '--word-counts' for 'word_counts'."""
    name = OPTIONS[keyword].flag_name if keyword in OPTIONS else ""
    return "--" + (name or keyword).replace("_", "-")
