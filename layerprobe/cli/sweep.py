"""The `sweep` command."""

from typing import Annotated, Any

from typer import Argument, Context, Option

from layerprobe.cli.options import ENCODER_HELP, DryRunFlag, takes
from layerprobe.core.messages import logger
from layerprobe.options import OPTIONS


@takes(*OPTIONS)
def sweep(
    context: Context,
    encoders: Annotated[list[str] | None, Argument(help=ENCODER_HELP)] = None,
    config: Annotated[
        str | None, Option(help="A TOML file of these options. Flags override its shared ones.")
    ] = None,
    dry_run: DryRunFlag = False,
    **options: Any,
) -> None:
    """Score every layer and pooling on every task."""
    from layerprobe import api

    study = api.read_study(config) if config else {}
    typed = {name: value for name, value in options.items() if _was_typed(context, name)}
    keywords = options | study | typed
    keywords["options"] = study.get("options", {}) | options["options"]
    keywords["encoders"] = [*study.get("encoders", []), *(encoders or [])]
    if dry_run:
        print(api.describe_sweep(keywords))
        return
    try:
        results = api.sweep(**keywords)
    except api.TasksFailed as failure:
        _show(failure.results)
        raise
    _show(results)


def _was_typed(context: Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def _show(results: Any) -> None:
    print(results, flush=True)
    logger.info(f"Saved report.html, results.csv and predictions in {results.path}")
