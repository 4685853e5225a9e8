"""The commands about tasks and their data: `tasks` and `download`."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Argument, Option

from layerprobe.cli.options import TASKS_HELP, takes
from layerprobe.core.errors import LayerprobeError
from layerprobe.options import MAX_SEED, OPTIONS


@takes("data")
def tasks(
    names: Annotated[list[str] | None, Argument(help=f"{TASKS_HELP} Or: build TREEBANK.")] = None,
    out: Annotated[str | None, Option(help="For build: the folder to write.")] = None,
    seed: Annotated[
        int, Option(min=0, max=MAX_SEED, help="Seeds the splits of your own data.")
    ] = OPTIONS["seed"].default,
    **options: Any,
) -> None:
    """List tasks with their size, metric, licence and citation, and whether each is present.

    For your own file, also show its classes, splits, unused columns and two examples.
    `tasks build TREEBANK` makes probing tasks from a CoNLL-U file or folder.
    """
    if names and names[0] == "build":
        _build(names[1:], out, seed)
        return
    from layerprobe.datasets.loading import data_folder, load_examples, origin_of
    from layerprobe.datasets.user.description import describe_examples
    from layerprobe.datasets.user.selection import resolve_tasks

    root = data_folder(options["data"])
    descriptions = []
    rows = [("task", "size", "metric", "present", "licence", "citation")]
    for task in resolve_tasks(names or "starter,all"):
        if package := task.format_rules.loaded_by:
            present = f"through {package}"
            rows.append((task.name, "-", task.metric, present, task.licence, task.citation))
            continue
        if task.root:
            examples = load_examples(task, seed=seed)
            task = replace(examples.task, size=len(examples.labels))
            descriptions.append(describe_examples(examples))
        origin = origin_of(task, root) if task.root is None else "own"
        present = f"yes, {origin}" if origin else "no"
        rows.append(
            (task.name, f"{task.size:,}", task.metric, present, task.licence, task.citation)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for description in descriptions:
        print(f"\n{description}")


def _build(treebanks: list[str], out: str | None, seed: int) -> None:
    from layerprobe.core.files import local_path
    from layerprobe.datasets.user.treebank_tasks import build_tasks

    if len(treebanks) != 1:
        raise LayerprobeError("Name one treebank: layerprobe tasks build FOLDER_OR_FILE.conllu")
    treebank = local_path(treebanks[0])
    folder = local_path(out or f"{treebank.resolve().name.removesuffix('.conllu')}-tasks")
    built, lines = zip(*build_tasks(treebank, folder, seed), strict=True)
    if not any(built):
        raise LayerprobeError("\n".join([f"{treebank} is too small for any task.", *lines]))
    print("\n".join([*lines, f"Use them with --tasks {folder}"]))


def download(
    names: Annotated[list[str], Argument(help=TASKS_HELP)],
    data: Annotated[
        str | None,
        Option(help="Where to put them (or LAYERPROBE_DATA). Default: your cache folder."),
    ] = None,
) -> None:
    """Fetch tasks' files and preprocess them as SentEval does."""
    from layerprobe.datasets.catalogue import select_tasks
    from layerprobe.datasets.fetch import download_task
    from layerprobe.datasets.loading import data_folder, origin_of

    root = data_folder(data)
    failures = []
    for task in select_tasks(names):
        try:
            download_task(task, root)
        except LayerprobeError as error:
            failures.append(str(error))
        else:
            print(f"{task.name}: {origin_of(task, root)}, in {root}", flush=True)
    if failures:
        raise LayerprobeError("\n".join(failures))
