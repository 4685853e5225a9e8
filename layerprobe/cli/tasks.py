"""The commands about tasks and their data: `tasks` and `download`."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Argument, Option

from layerprobe.cli.options import TASKS_HELP, takes
from layerprobe.core.errors import LayerprobeError
from layerprobe.options import MAX_SEED, OPTIONS


@takes("data")
def tasks(
    names: Annotated[
        list[str] | None,
        Argument(metavar="TASK...", help=f"{TASKS_HELP} Default: every built-in task."),
    ] = None,
    licences: Annotated[
        bool,
        Option("--licences", "--licenses", help="Also give each task's licence and citation."),
    ] = False,
    out: Annotated[
        str | None, Option(metavar="DIR", help="For build: the folder to write.")
    ] = None,
    seed: Annotated[
        int,
        Option(min=0, max=MAX_SEED, metavar="N", help="The seed of the splits of your own data."),
    ] = OPTIONS["seed"].default,
    **options: Any,
) -> None:
    """List the tasks, or show how your own file is read.

    Each task comes with what it tests, its number of examples, its main metric, and whether its
    data is present. Your own file also gets its classes, splits, unused columns and two examples.

    `tasks build TREEBANK` makes probing tasks from a CoNLL-U file or folder.

    Examples:
      layerprobe tasks
      layerprobe tasks probing --licences
      layerprobe tasks tickets.csv@text=body@label=team
      layerprobe tasks build UD_French-ParTUT --out french
    """
    if names and names[0] == "build":
        _build(names[1:], out, seed)
        return
    from layerprobe.cli.task_list import format_groups, format_tasks, wrap_lines
    from layerprobe.datasets.loading import data_folder, load_examples, origin_of
    from layerprobe.datasets.user.description import describe_examples
    from layerprobe.datasets.user.selection import resolve_tasks

    root = data_folder(options["data"])
    descriptions = []
    listed = []
    for task in resolve_tasks(names or "demo,starter,all"):
        if package := task.format_rules.loaded_by:
            listed.append((task, f"through {package}"))
            continue
        if task.root:
            examples = load_examples(task, seed=seed)
            task = replace(examples.task, size=len(examples.labels))
            descriptions.append(describe_examples(examples))
        origin = origin_of(task, root) if task.root is None else "own"
        listed.append((task, f"yes, {origin}" if origin else "no"))
    print(format_tasks(listed, licences))
    if not names:
        print(f"\n{format_groups([task for task, _ in listed])}")
    for description in descriptions:
        print(f"\n{wrap_lines(description)}")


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
    names: Annotated[
        list[str], Argument(metavar="TASK...", help="Tasks or groups from `layerprobe tasks`.")
    ],
    data: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Where to put them (or set LAYERPROBE_DATA). Default: your cache folder.",
        ),
    ] = None,
) -> None:
    """Download SentEval's tasks ahead of a sweep.

    The files are preprocessed as SentEval does. A sweep without --data downloads what it lacks.

    Examples:
      layerprobe download probing MR --data senteval
    """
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
