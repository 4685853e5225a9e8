"""The `reproduce` command, which runs a whole paper."""

from typing import Annotated, Any

from typer import Argument, Option

from layerprobe.cli.options import DryRunFlag, takes
from layerprobe.core.messages import logger


@takes(
    "data",
    "cache",
    "device",
    "seed",
    "limit",
    cache={"help": "Keep all stores here. By default each is emptied once scored."},
)
def reproduce(
    study: Annotated[
        str, Argument(metavar="STUDY", help="perone2018, or your own copy of its study file.")
    ],
    weights: Annotated[
        list[str] | None,
        Option(
            metavar="[ENCODER=]PATH",
            help="Repeatable. One encoder's weights; or a folder for all, with the official files "
            "or a subfolder named after each encoder, and then no weights are downloaded.",
        ),
    ] = None,
    changes: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="ENCODER:KEY=VALUE", help="Change an encoder's option; repeatable."
        ),
    ] = None,
    tasks: Annotated[
        str, Option(metavar="LIST", help="Run only these of the paper's tasks.")
    ] = "all",
    out: Annotated[
        str | None, Option(metavar="DIR", help="The output folder. Default: one in ./runs.")
    ] = None,
    dry_run: DryRunFlag = False,
    **options: Any,
) -> None:
    """Rerun a paper's experiments, with its tables and figures.

    perone2018 is Perone, Silveira and Paula's comparison of sentence embeddings on SentEval.

    Examples:
      layerprobe reproduce perone2018 --dry-run
    """
    from layerprobe.extraction.settings import Settings
    from layerprobe.reproduce.dry_run import describe_cost
    from layerprobe.reproduce.paper import read_paper
    from layerprobe.reproduce.run import output_folder, run_paper

    paper = read_paper(study).adjusted(weights or [], changes or [], tasks)
    settings = Settings(**options, keep="pooled")
    folder = output_folder(paper, settings, out)
    cost = describe_cost(paper, settings, folder)
    if dry_run:
        print(cost)
        return
    logger.info(cost)
    text, sweeps = run_paper(paper, settings, folder)
    print(text, flush=True)
    logger.info(f"Saved report.md, tables and figures in {folder}")
    for sweep in sweeps:
        sweep.raise_failures()
