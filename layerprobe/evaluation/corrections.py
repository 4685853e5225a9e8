"""The tasks on which an earlier release gave wrong scores, so that only their cells run again."""

from layerprobe.datasets.examples import Examples


def corrections(examples: Examples) -> list[str]:
    """The corrections that change this task's scores. They enter the keys of its cells."""
    found = []
    if examples.task.scheme == "nested" and examples.groups is not None:
        found.append("accuracy over rows")
    if examples.words is not None and any(name.startswith("M-") for name in examples.classes):
        found.append("M- tags")
    return found
