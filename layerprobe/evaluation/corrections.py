"""Names the tasks on which an earlier release gave wrong scores, so that only those run again."""

from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import Protocol


def corrections(examples: Examples, protocol: Protocol) -> list[str]:
    """Return the corrections that change this task's scores. They enter the keys of its cells."""
    found, kind = [], task_kind(examples.task)
    is_nested = kind.tests_every_row and bool(examples.classes)
    if is_nested and examples.groups is not None:
        found.append("accuracy over rows")
    if examples.words is not None and any(name.startswith("M-") for name in examples.classes):
        found.append("M- tags")
    if kind.tests_every_row and kind.regresses and len(protocol.penalties(examples.task)) > 1:
        found.append("folds on one scale")
    return found
