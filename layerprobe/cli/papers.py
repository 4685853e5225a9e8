"""The command that runs a whole paper."""

import sys
from typing import Annotated

from typer import Argument, Option

from layerprobe.cli import options as shared


def reproduce(
    study: Annotated[str, Argument(help="perone2018, or your own copy of its study file.")],
    weights: Annotated[
        list[str] | None,
        Option(
            metavar="[ENCODER=]PATH",
            help="Repeatable. One encoder's weights; or a folder for all, with the official files "
            "or a subfolder named after each encoder, and then no weights are downloaded.",
        ),
    ] = None,
    options: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="ENCODER:KEY=VALUE", help="Change an encoder's option; repeatable."
        ),
    ] = None,
    tasks: Annotated[str, Option(help="Run only these of the paper's tasks.")] = "all",
    out: Annotated[str | None, Option(help="The output folder. Default: one in ./runs.")] = None,
    data: shared.Data = None,
    cache: Annotated[
        str | None, Option(help="Keep all stores here. By default each is emptied once scored.")
    ] = None,
    device: shared.Device = "auto",
    seed: shared.Seed = 1111,
    limit: shared.Limit = None,
    dry_run: shared.DryRun = False,
) -> None:
    """Run a paper's systems under its protocol, and write its tables and figures."""
    from layerprobe.extraction.settings import Settings
    from layerprobe.reproduce.cost import describe_cost
    from layerprobe.reproduce.paper import read_paper
    from layerprobe.reproduce.run import output_folder, run_paper

    paper = read_paper(study).adjusted(weights or [], options or [], tasks)
    settings = Settings(
        data=data, cache=cache, device=device, seed=seed, limit=limit, keep="pooled"
    )
    folder = output_folder(paper, settings, out)
    cost = describe_cost(paper, settings, folder)
    print(cost, file=sys.stdout if dry_run else sys.stderr, flush=True)
    if not dry_run:
        text, sweeps = run_paper(paper, settings, folder)
        print(text, flush=True)
        print(f"Saved report.md, tables and figures in {folder}", file=sys.stderr)
        for sweep in sweeps:
            sweep.raise_failures()
