"""Commands about tasks and their data."""

from typing import Annotated

from typer import Argument, Option

from layerprobe.cli import options as shared
from layerprobe.core.errors import LayerprobeError


def tasks(
    names: Annotated[str, Argument(help=shared.TASKS_HELP)] = "starter,all",
    data: shared.Data = None,
) -> None:
    """List tasks with their size, metric, licence and citation, and whether each is present."""
    from layerprobe.datasets.catalogue import select_tasks
    from layerprobe.datasets.loading import data_folder, origin_of

    root = data_folder(data)
    rows = [("task", "size", "metric", "present", "licence", "citation")]
    for task in select_tasks(names):
        origin = origin_of(task, root)
        present = f"yes, {origin}" if origin else "no"
        rows.append(
            (task.name, f"{task.size:,}", task.metric, present, task.licence, task.citation)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def download(
    names: Annotated[list[str], Argument(help=shared.TASKS_HELP)],
    data: Annotated[
        str | None,
        Option(help="Where to put them (or LAYERPROBE_DATA). Default: your cache folder."),
    ] = None,
) -> None:
    """Fetch tasks' files and preprocess them as SentEval does."""
    from layerprobe.datasets.catalogue import select_tasks
    from layerprobe.datasets.fetch import download_task
    from layerprobe.datasets.loading import data_folder, origin_of

    root, failures = data_folder(data), []
    for task in select_tasks(names):
        try:
            download_task(task, root)
        except LayerprobeError as error:
            failures.append(str(error))
        else:
            print(f"{task.name}: {origin_of(task, root)}, in {root}", flush=True)
    if failures:
        raise LayerprobeError("\n".join(failures))
