"""Every option, declared once: its type, default, help, and the keys that it enters.

The command line, study files and the checks on Python's keywords all come from these declarations.
This module imports nothing heavy, so that `layerprobe --help` stays quick.
"""
# ruff: noqa: RUF009  (`_option` returns a dataclass field, and no shared default)

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from layerprobe.core import value_types as types
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lists import CommaList
from layerprobe.core.value_types import ValueType

MAX_SEED = 2**32 - 1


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
        "Local file or folder, instead of the download.",
        key="store",
        per_encoder=True,
    )
    options: Mapping[str, object] | None = _option(
        None,
        types.PAIRS,
        "Encoder option, repeatable: max_length, template, vectors, random_init, ...",
        key="store",
        per_encoder=True,
        flag_name="set",
    )
    data: str | Path | None = _option(
        None,
        types.PATH,
        "SentEval's data folder (or LAYERPROBE_DATA). Without it, tasks are downloaded.",
        key=None,  # the files' content enters the keys, but not where they lie
    )
    cache: str | Path | None = _option(
        None,
        types.PATH,
        "Path or URL of the stores (or LAYERPROBE_CACHE). Default ./cache.",
        key=None,
    )
    keep: str = _option(
        "auto",
        types.TEXT,
        "Store tokens, pooled vectors, or (auto) tokens if half the free disk will do.",
        key=None,
        choices=("tokens", "pooled", "auto"),
    )
    special_tokens: str = _option(
        "keep",
        types.TEXT,
        "keep or drop tokens such as [CLS] when pooling.",
        key="cell",
        choices=("keep", "drop"),
        per_encoder=True,
    )
    word_counts: str | Path | None = _option(
        None,
        types.PATH,
        "`word count` lines for sif. Default: the authors' Wikipedia list.",
        key="cell",
    )
    device: str = _option(
        "auto", types.DEVICE, "auto, cpu, mps, cuda, or several GPUs: cuda:0,cuda:1.", key=None
    )
    precision: str = _option(
        "fp32",
        types.TEXT,
        "Arithmetic: fp32, bf16 or fp16.",
        key="store",
        choices=("fp32", "bf16", "fp16"),
        per_encoder=True,
    )
    dtype: str = _option(
        "float16",
        types.DTYPE,
        "Storage of tokens: float16 or float32.",
        key="store",
        choices=("float16", "float32"),
    )
    seed: int = _option(
        1111,
        types.WHOLE_NUMBER,
        "Seeds the probes, --limit, and the splits of your own data.",
        key="cell",
        minimum=0,
        maximum=MAX_SEED,
    )
    limit: int | None = _option(
        None,
        types.WHOLE_NUMBER,
        "For a first look: at most this many rows of each split, stratified.",
        key="cell",
        minimum=1,
    )
    memory: str | int | None = _option(
        None,
        types.SIZE,
        "Cap on memory, such as 8GB; for each worker, if there are workers.",
        key=None,
    )
    workers: int | None = _option(
        None,
        types.WHOLE_NUMBER,
        "Share the work among this many local Dask workers.",
        key=None,
        minimum=1,
    )
    scheduler: str | None = _option(
        None, types.SCHEDULER, "The address of a Dask cluster to run on.", key=None
    )


@dataclass(frozen=True)
class SweepOptions:
    """The options that say which cells a sweep scores, and where it saves them."""

    tasks: Any = _option(
        "starter",
        types.TASKS,
        "Comma list of tasks, groups or your own files: probing, all, MR, my.csv, "
        "TREEBANK@target=upos, BEIR_FOLDER, mteb:NAME.",
        key="cell",
        per_encoder=True,
    )
    test_on: Any = _option(
        None,
        types.TASKS,
        "Comma list of tables on which each trained probe is scored too, as SOURCE -> TARGET.",
        key=None,  # it adds cells, and changes none
    )
    layers: CommaList = _option(
        "all",
        types.NAMES,
        "Comma list: 6, -1, 1-4, all, 6.attn, output, avg:1+12, concat:all, mix:all.",
        key="cell",
        per_encoder=True,
    )
    pooling: CommaList | None = _option(
        None,
        types.NAMES,
        "mean, max, min, first (or cls), last, weighted-mean, sif or pmean. mean+max "
        "concatenates. /assistant, /user, /system, /last-turn, /content, /span and /skip-first "
        "choose tokens; /standardize, /whiten, /l2 and /dim128 (the first 128 dimensions) add "
        "steps. Default: the encoder's own.",
        key="cell",
        per_encoder=True,
    )
    protocol: str | None = _option(
        None,
        types.TEXT,
        "How probes are trained: logistic, mean-diff, quick, senteval, senteval-fast, "
        "senteval-mlp, perone, perone-logreg, sklearn, or a plugin's probe. Default: auto, which "
        "is senteval for SentEval's tasks and logistic for all others.",
        key="cell",
    )
    metric: str | None = _option(
        None,
        types.TEXT,
        "The main metric, which chooses the layer and is drawn, such as auroc. Default: each "
        "task's own.",
        key="cell",
    )
    controls: CommaList | None = _option(
        None,
        types.NAMES_OR_FALSE,
        "Comma list of baselines, such as majority, tfidf, untrained or shuffled; or all.",
        key=None,  # it adds cells, and changes none
        per_encoder=True,
    )
    seeds: int = _option(
        1,
        types.WHOLE_NUMBER,
        "Train each probe with this many seeds, for the spread.",
        key=None,  # it adds cells, and changes none
        minimum=1,
        per_encoder=True,
    )
    out: str | Path | None = _option(
        None, types.PATH, "The run's folder. Default: one in ./runs.", key=None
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
