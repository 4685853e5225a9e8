"""Which runs may be compared with each other."""

from collections.abc import Iterator, Sequence

from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.results.reading import Run

_CELL = ["encoder", "layers", "pooling", "task", "metric"]


def group_comparable(runs: Sequence[Run]) -> tuple[list[ComparableRuns], list[str]]:
    """Each run joins the first study that it agrees with. Also why any are kept apart."""
    groups: list[list[Run]] = []
    reasons = []
    for run in {run.path.resolve(): run for run in runs}.values():
        for group in groups:
            clashes = [(other, why) for other in group if (why := list(_differences(other, run)))]
            if not clashes:
                group.append(run)
                break
            other, why = clashes[0]
            reasons.append(f"{other.path} and {run.path} are shown apart: {'; '.join(why)}.")
        else:
            groups.append([run])
    return [ComparableRuns(group) for group in groups], reasons


def _differences(first: Run, second: Run) -> Iterator[str]:
    a, b = first.info, second.info
    found = []
    if a["protocol"] != b["protocol"]:
        names = a["protocol"]["name"], b["protocol"]["name"]
        found.append(f"their protocols differ ({names[0]} and {names[1]})")
    tasks = [
        task
        for task, about in a["tasks"].items()
        if any(
            b["tasks"].get(task, about)[key] != about[key] for key in ("hash", "limit", "metric")
        )
    ]
    if tasks:
        limits = {(a["tasks"][task]["limit"], b["tasks"][task]["limit"]) for task in tasks}
        told = [f" (--limit {x or 'none'} and {y or 'none'})" for x, y in limits if x != y]
        found.append(f"their data differ for {', '.join(tasks)}{min(told, default='')}")
    for label, one in a["encoders"].items():
        other = b["encoders"].get(label, one)
        seeds = one["options"]["seed"], other["options"]["seed"]
        if one["key"] != other["key"]:
            found.append(f"{label} has other weights, options or precision in each")
        elif seeds[0] != seeds[1]:
            found.append(f"{label} ran with different seeds ({seeds[0]} and {seeds[1]})")
    yield from found or _other_scores(first, second)


def _other_scores(first: Run, second: Run) -> Iterator[str]:
    """Another version or device can move a score, and then neither may stand for both."""
    both = first.table.merge(second.table, on=_CELL).dropna(subset=["value_x", "value_y"])
    moved = both[(both["value_x"] - both["value_y"]).abs() > 1e-6]
    if len(moved):
        encoder, layers, _, task, metric = moved[_CELL].iloc[0]
        yield f"they give different scores, such as {metric} for {encoder} at {layers} on {task}"
