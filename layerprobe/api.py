"""The public functions. They mirror the commands."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from layerprobe.core.devices import exact_arithmetic
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lists import CommaList, parse_list
from layerprobe.datasets.user.selection import Tasks, resolve_tasks
from layerprobe.encoders.request import EncoderName, LiveModule
from layerprobe.evaluation.protocols import get_protocol
from layerprobe.extraction.activations import Store
from layerprobe.extraction.job import plan_extraction
from layerprobe.extraction.settings import Settings
from layerprobe.report.results import Results
from layerprobe.runner.entries import EncoderEntry
from layerprobe.runner.plan import plan_sweep
from layerprobe.runner.running import run_extraction, run_sweep

__all__ = ["Results", "Store", "extract", "load_results", "open_store", "sweep"]


def _names(encoders: Iterable[str | Path | nn.Module], tokenizer: Any) -> list[EncoderName]:
    names = [LiveModule(e, tokenizer) if isinstance(e, nn.Module) else e for e in encoders]
    if tokenizer is not None and not any(isinstance(name, LiveModule) for name in names):
        raise LayerprobeError("tokenizer= goes with a live module. A named encoder has its own.")
    return names


def extract(
    encoder: str | Path | nn.Module,
    text: str | Path | Iterable[str] | None = None,
    *,
    tasks: Tasks = None,
    layers: CommaList = "all",
    pooling: CommaList | None = None,
    pretokenized: bool = False,
    tokenizer: Any = None,
    out: str | Path | None = None,
    **settings: Any,
) -> Store:
    """Store an encoder's activations for some text, computing only what the store lacks.

    Args:
        encoder: A built-in name such as "elmo", a Hugging Face name or folder, or a live module.
        text: A list of sentences, or the path of a file with one on each line.
        tasks: As for `sweep`, instead of `text`. With neither, the starter suite.
        layers: As for `--layers`. A live module's are its submodules' names, or globs of them.
        pooling: What to store under `keep="pooled"`. By default, the encoder's own pooling.
        pretokenized: Spaces already separate the words of `text`.
        tokenizer: For a live module: a Hugging Face tokeniser, or a function from a text to ids.
        out: The store's folder or URL. By default it goes in the cache.
        **settings: `weights`, `options` (a dict, for `--set`), `data`, `cache`, `keep`,
            `special_tokens`, `word_counts`, `device`, `precision`, `dtype`, `seed`, `limit`,
            `memory`, `workers` and `scheduler`, as on the command line.
    """
    chosen = Settings.from_keywords({"keep": "tokens", **settings})
    (name,) = _names([encoder], tokenizer)
    with exact_arithmetic():
        job = plan_extraction(name, text, tasks, layers, pooling, pretokenized, out, chosen)
        run_extraction(job, name)
    extracted = {
        job.extractor.part(corpus): [layer for each in variants for layer in each.choice.layers]
        for corpus, variants in job.needs
    }
    return Store(job.extractor.path, extracted)


def open_store(path: str | Path) -> Store:
    """Open a store that `extract` or `sweep` wrote, by its path or URL."""
    return Store(path)


def sweep(
    encoders: str | Path | nn.Module | Iterable[str | Path | nn.Module],
    *,
    tasks: Tasks = "starter",
    layers: CommaList = "all",
    pooling: CommaList | None = None,
    protocol: str = "senteval",
    controls: CommaList | None = None,
    seeds: int = 1,
    tokenizer: Any = None,
    out: str | Path | None = None,
    **settings: Any,
) -> Results:
    """Score every encoder, layer and pooling on every task, computing only what is missing.

    Args:
        encoders: One encoder or several, named as for `extract`.
        tasks: Names, groups or paths; or a DataFrame, a dict of columns or a list of rows.
        layers: As for `--layers`.
        pooling: As for `--pooling`. By default, each encoder's own.
        protocol: How probes are trained and chosen.
        controls: As for `--controls`, such as "majority,untrained" or "all".
        seeds: How many seeds train each probe, from `seed` upwards.
        tokenizer: For live modules, as in `extract`.
        out: The run's folder. By default it goes in ./runs.
        **settings: As for `extract`.

    If a task fails, the others are finished and saved before LayerprobeError is raised.
    """
    names = _names(
        [encoders] if isinstance(encoders, str | Path | nn.Module) else encoders, tokenizer
    )
    chosen = Settings.from_keywords(settings)
    tasks, layers = (
        resolve_tasks(tasks),
        parse_list(layers, "layers"),
    )  # an iterator is read only once
    pooling = None if pooling is None else parse_list(pooling, "pooling")
    controls = parse_list(controls, "controls") if controls else None
    entries = [
        EncoderEntry(name, chosen, tasks, layers, pooling, controls, seeds) for name in names
    ]
    with exact_arithmetic():
        plan = plan_sweep(entries, get_protocol(protocol), out)
        results = run_sweep(plan)
    plan.raise_failures()
    return results


def load_results(path: str | Path) -> Results:
    """Load the run folder that `sweep` wrote."""
    return Results(path)
