"""The public functions. They mirror the commands."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from layerprobe.core.devices import exact_arithmetic
from layerprobe.core.lists import CommaList
from layerprobe.extraction.activations import Store
from layerprobe.extraction.job import plan_extraction
from layerprobe.extraction.settings import Settings
from layerprobe.results.reading import Results
from layerprobe.sweep.local import run_sweep
from layerprobe.sweep.plan import plan_sweep

__all__ = ["Results", "Store", "extract", "load_results", "open_store", "sweep"]


def extract(
    encoder: str | Path,
    text: str | Path | Iterable[str] | None = None,
    *,
    tasks: CommaList | None = None,
    layers: CommaList = "all",
    pooling: CommaList | None = None,
    pretokenized: bool = False,
    out: str | Path | None = None,
    **settings: Any,
) -> Store:
    """Store an encoder's activations for some text, computing only what the store lacks.

    Args:
        encoder: A built-in name such as "elmo", or a Hugging Face name or folder.
        text: A list of sentences, or the path of a file with one on each line.
        tasks: Task names or groups, instead of `text`. With neither, the starter suite.
        layers: As for `--layers`.
        pooling: What to store under `keep="pooled"`. By default, the encoder's own pooling.
        pretokenized: Spaces already separate the words of `text`.
        out: The store's folder. By default it goes in the cache.
        **settings: `weights`, `options` (a dict, for `--set`), `data`, `cache`, `keep`,
            `special_tokens`, `word_counts`, `device`, `precision`, `dtype`, `seed` and `limit`, as
            on the command line.
    """
    chosen = Settings.from_keywords({"keep": "tokens", **settings})
    with exact_arithmetic():
        job = plan_extraction(encoder, text, tasks, layers, pooling, pretokenized, out, chosen)
        job.run(deep=True)
    extracted = {
        job.extractor.part(corpus): [layer for each in variants for layer in each.choice.layers]
        for corpus, variants in job.needs
    }
    return Store(job.extractor.path, extracted)


def open_store(path: str | Path) -> Store:
    """Open a store that `extract` or `sweep` wrote."""
    return Store(path)


def sweep(
    encoders: str | Path | Iterable[str | Path],
    *,
    tasks: CommaList = "starter",
    layers: CommaList = "all",
    pooling: CommaList | None = None,
    protocol: str = "senteval",
    out: str | Path | None = None,
    **settings: Any,
) -> Results:
    """Score every encoder, layer and pooling on every task, computing only what is missing.

    Args:
        encoders: One encoder or several, named as for `extract`.
        tasks: Task names or groups.
        layers: As for `--layers`.
        pooling: As for `--pooling`. By default, each encoder's own.
        protocol: How probes are trained and chosen.
        out: The run's folder. By default it goes in ./runs.
        **settings: As for `extract`.

    If a task fails, the others are finished and saved before LayerprobeError is raised.
    """
    names = [encoders] if isinstance(encoders, str | Path) else list(encoders)
    chosen = Settings.from_keywords(settings)
    with exact_arithmetic():
        plan = plan_sweep(names, tasks, layers, pooling, protocol, out, chosen)
        results = run_sweep(plan)
    plan.raise_failures()
    return results


def load_results(path: str | Path) -> Results:
    """Load the run folder that `sweep` wrote."""
    return Results(path)
