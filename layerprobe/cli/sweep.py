"""The `sweep` command."""

from typing import Annotated, Any

from typer import Argument, Context, Option

from layerprobe.cli.help import CommandWithExamples, HelpRows
from layerprobe.cli.options import ENCODER_HELP, DryRunFlag, takes
from layerprobe.core.messages import logger
from layerprobe.evaluation.protocol_table import (
    AUTO,
    FOR_OTHER_TASKS,
    FOR_SENTEVAL_TASKS,
    PROTOCOL_TABLE,
)
from layerprobe.options import OPTIONS, HelpGroup

_ENCODERS_HELP = (
    f"{ENCODER_HELP} NAME@name=SHORT sets what the report calls it. A .npz, .npy, .safetensors or "
    ".h5 file of activations can stand in for a model. Give several to compare them."
)
_TABLE_OPTIONS = (
    ("FILE@text=COLUMN", "The column of texts, if it has no usual name such as text or sentence."),
    ("FILE@label=COLUMN", "The column of labels, if it has no usual name such as label or class."),
    ("FILE@name=NAME", "What the results call the task."),
    ("FILE@group=COLUMN", "Keep the rows that share this value, such as an author, in one split."),
    ("FILE@kind=KIND", "classes, scores, multilabel, similarity or retrieval (a search)."),
    ("FILE@text=A@label=B", "Options can be chained. `layerprobe tasks FILE` shows what is read."),
)


class SweepCommand(CommandWithExamples):
    """The `sweep` command, whose help also explains tables and protocols."""

    groups = tuple(HelpGroup)

    def tables(self) -> dict[str, HelpRows]:
        """Return the options of a user's table, and when to use each protocol."""
        from layerprobe.core.plugins import origin, plugins

        automatic = f"{FOR_SENTEVAL_TASKS} for SentEval's tasks, and {FOR_OTHER_TASKS} for others."
        protocols = {AUTO: f"The default: {automatic}"}
        protocols |= {name: entry.advice for name, entry in PROTOCOL_TABLE.items()}
        for name, entry_point in plugins("probes").items():
            protocols.setdefault(name, f"A plugin's probe, from {origin(entry_point)}.")
        return {
            "Your own table (CSV, TSV, JSON Lines, Parquet or Excel), for --tasks": _TABLE_OPTIONS,
            "Protocols": list(protocols.items()),
        }


@takes(*OPTIONS)
def sweep(
    context: Context,
    encoders: Annotated[
        list[str] | None, Argument(metavar="ENCODER...", help=_ENCODERS_HELP)
    ] = None,
    config: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A TOML file of these options. Flags override those that its encoders share.",
        ),
    ] = None,
    dry_run: DryRunFlag = False,
    **options: Any,
) -> None:
    """Score each layer of a model on your tasks.

    The model reads each text once. A probe (a small classifier) is trained on each layer's vectors.
    The best layer is chosen on dev (validation) data, and its score is given on test data.
    The scores and an HTML report go in --out. Running a command again computes only what is
    missing.

    Examples:
      # Four generated tasks, with no data to download
      layerprobe sweep sentence-transformers/all-MiniLM-L6-v2 --tasks demo

      # Your own labels, against what the words alone give
      layerprobe sweep bert-base-uncased --controls tfidf --out runs/tickets \\
          --tasks tickets.csv@text=body@label=team@name=tickets

      # Two models side by side, one of them a decoder
      layerprobe sweep bert-base-uncased@name=BERT gpt2 --tasks my.csv

      # The time, memory and disk that SentEval's probing tasks would take
      layerprobe sweep bert-base-uncased --tasks probing --dry-run
    """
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
