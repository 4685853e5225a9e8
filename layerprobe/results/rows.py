"""The rows of results.csv. A control or a further seed joins the rows of the variant it tests."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

ResultRow = dict[str, Any]
Saved = Mapping[str, Any]
"""A cell's record, under the labels that it has in this run."""
DrawsOf = Callable[[Saved], NDArray[Any] | None]

_VARIANT = ("encoder", "layers", "pooling")


def result_rows(cells: Sequence[Saved], draws_of: DrawsOf) -> Iterator[ResultRow]:
    """A control without an encoder, such as the majority class, serves all the task's variants."""
    helpers: defaultdict[tuple[str, ...], list[Saved]] = defaultdict(list)
    for cell in (cell for cell in cells if cell["role"]):
        helpers[cell["task"], *(cell[name] for name in _VARIANT)].append(cell)
    for cell in (cell for cell in cells if not cell["role"]):
        labels = {name: cell[name] for name in _VARIANT}
        others = helpers[cell["task"], "", "", ""] + helpers[cell["task"], *labels.values()]
        rows = [_row(cell, name, name) for name in cell["metrics"]]
        rows += _seed_rows(cell, [each for each in others if each["role"] == "seed"])
        for control in (each for each in others if each["role"] != "seed"):
            rows += _control_rows(cell, control, draws_of)
        yield from (row | labels for row in rows)


def _row(cell: Saved, metric: str, name: str) -> ResultRow:
    low, high = cell["intervals"].get(metric, (None, None))
    return {
        **cell,
        "metric": name,
        "value": cell["metrics"][metric],
        "ci_low": low,
        "ci_high": high,
    }


def _derived(cell: Saved, name: str, value: float | None, ends: Sequence[float] = ()) -> ResultRow:
    interval = dict(zip(("ci_low", "ci_high"), ends, strict=False))
    return {**cell, "metric": name, "value": value, **interval, "penalty": None}


def _seed_rows(cell: Saved, seeds: Sequence[Saved]) -> list[ResultRow]:
    if not seeds:
        return []
    main, everyone = cell["metric"], [cell, *seeds]
    rows = [_row(each, main, f"{main}:seed-{each['seed']}") for each in everyone]
    scores = [row["value"] for row in rows]
    return rows + [
        _derived(cell, f"{main}_seed_{name}", None if None in scores else round(summary(scores), 4))
        for name, summary in (("mean", statistics.fmean), ("sd", statistics.stdev))
    ]


def _control_rows(cell: Saved, control: Saved, draws_of: DrawsOf) -> list[ResultRow]:
    main = cell["metric"]
    if control["role"] == "mdl":
        return [_row(control, name, name) for name in control["metrics"]]
    if control["role"] != "selectivity":
        return [_row(control, main, f"{control['role']}_{main}")]
    ours, theirs, ends = draws_of(cell), draws_of(control), []
    if ours is not None and theirs is not None and not np.isnan(ours - theirs).any():
        ends = np.percentile((ours - theirs).astype(float), [2.5, 97.5]).round(2).tolist()
    gap = round(cell["metrics"][main] - control["metrics"][main], 2)
    return [_row(control, main, f"control_{main}"), _derived(cell, "selectivity", gap, ends)]
