"""Commands that run an encoder."""

import sys
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from layerprobe.cli import options as shared


def _settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that are fields of `Settings`."""
    from layerprobe.encoders.request import parse_options
    from layerprobe.extraction.settings import Settings

    names = [field.name for field in fields(Settings) if field.name in arguments]
    chosen = {name: arguments[name] for name in names}
    return chosen | {"options": parse_options(chosen["options"] or [])}


def sweep(
    context: Context,
    encoders: Annotated[list[str] | None, Argument(help=shared.ENCODER_HELP)] = None,
    config: Annotated[
        str | None, Option(help="A TOML file of these options. Flags override its shared ones.")
    ] = None,
    tasks: Annotated[str, Option(help=shared.TASKS_HELP)] = "starter",
    layers: shared.Layers = "all",
    pooling: shared.Pooling = None,
    protocol: Annotated[
        str,
        Option(
            help="senteval, senteval-fast, senteval-mlp, perone, perone-logreg, sklearn, quick."
        ),
    ] = "senteval",
    controls: Annotated[
        str | None,
        Option(help="Comma list, or all: majority, random, untrained, shuffled, selectivity, mdl."),
    ] = None,
    seeds: Annotated[
        int, Option(help="Train each probe with this many seeds, for the spread.")
    ] = 1,
    out: Annotated[str | None, Option(help="The run's folder. Default: one in ./runs.")] = None,
    weights: shared.Weights = None,
    options: shared.Set = None,
    data: shared.Data = None,
    cache: shared.Cache = None,
    keep: shared.Keep = "auto",
    special_tokens: shared.SpecialTokens = "keep",
    word_counts: shared.WordCounts = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp32",
    dtype: shared.Dtype = "float16",
    seed: shared.Seed = 1111,
    limit: shared.Limit = None,
    memory: shared.Memory = None,
    workers: shared.Workers = None,
    scheduler: shared.Scheduler = None,
    dry_run: shared.DryRun = False,
) -> None:
    """Score every layer and pooling on every task."""
    from layerprobe.encoders.request import parse_options
    from layerprobe.evaluation.protocols import get_protocol
    from layerprobe.runner.config import entries_of, read_config
    from layerprobe.runner.estimate import Forecast
    from layerprobe.runner.plan import plan_sweep
    from layerprobe.runner.running import run_sweep

    study = read_config(Path(config).expanduser()) if config else {}
    sources = {name: context.get_parameter_source(name) for name in context.params}
    typed = [name for name, source in sources.items() if source and source.name != "DEFAULT"]
    chosen = {**context.params, **study, **{name: context.params[name] for name in typed}}
    chosen["set"] = study.get("set", {}) | parse_options(options or [])
    chosen["encoders"] = [*study.get("encoders", []), *({"name": each} for each in encoders or [])]
    plan = plan_sweep(entries_of(chosen), get_protocol(chosen["protocol"]), chosen["out"])
    if dry_run:
        print(Forecast(plan, plan.studies).describe())
        return
    results = run_sweep(plan)
    print(results, flush=True)
    print(f"Saved report.html, results.csv and predictions in {results.path}", file=sys.stderr)
    plan.raise_failures()


def extract(
    encoder: shared.Encoder,
    layers: shared.Layers = "all",
    tasks: Annotated[str | None, Option(help=f"{shared.TASKS_HELP} Default: starter.")] = None,
    text: Annotated[str | None, Option(help="A file with one sentence on each line.")] = None,
    pretokenized: Annotated[
        bool, Option("--pretokenized", help="Spaces already separate the words of --text.")
    ] = False,
    out: Annotated[str | None, Option(help="The store's folder. Default: in the cache.")] = None,
    keep: shared.Keep = "tokens",
    pooling: shared.Pooling = None,
    special_tokens: shared.SpecialTokens = "keep",
    word_counts: shared.WordCounts = None,
    weights: shared.Weights = None,
    options: shared.Set = None,
    data: shared.Data = None,
    cache: shared.Cache = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "fp32",
    dtype: shared.Dtype = "float16",
    seed: shared.Seed = 1111,
    limit: shared.Limit = None,
    memory: shared.Memory = None,
    workers: shared.Workers = None,
    scheduler: shared.Scheduler = None,
    dry_run: shared.DryRun = False,
) -> None:
    """Store an encoder's activations, and print the store's path."""
    settings = _settings(locals())
    from layerprobe.extraction.job import plan_extraction
    from layerprobe.extraction.settings import Settings
    from layerprobe.runner.running import run_extraction

    job = plan_extraction(
        encoder, text, tasks, layers, pooling, pretokenized, out, Settings(**settings)
    )
    if dry_run:
        print(job.describe())
        return
    run_extraction(job, encoder)
    print(job.extractor.path)


def layers(
    encoder: shared.Encoder,
    weights: shared.Weights = None,
    options: shared.Set = None,
    device: shared.Device = "cpu",
    precision: shared.Precision = "fp32",
) -> None:
    """List an encoder's layers and their widths."""
    settings = _settings(locals())
    from layerprobe.extraction.settings import Settings

    layer_spec = Settings(**settings).open_encoder(encoder).layer_spec
    size = max(12, *(len(name) + 2 for name in layer_spec.widths))
    print(f"{'layer':<{size}}{'width':>6}  axis")
    for name, width in layer_spec.widths.items():
        print(f"{name:<{size}}{width:>6}  {layer_spec.axis(name)}")
    print(f"Default pooling: {layer_spec.pooling}", file=sys.stderr)


def check(
    encoder: shared.Encoder,
    weights: shared.Weights = None,
    options: shared.Set = None,
    device: shared.Device = "auto",
) -> None:
    """Compare an encoder with its authors' values, and test that batches do not matter.

    Exits 1 if a check fails.
    """
    settings = _settings(locals())
    from layerprobe.extraction.settings import Settings
    from layerprobe.reproduce.check import run_checks

    findings = list(run_checks(encoder, Settings(**settings)))
    for verdict, text in findings:
        print(f"{verdict:<8}{text}")
    if any(verdict == "FAILED" for verdict, _ in findings):
        raise Exit(1)
