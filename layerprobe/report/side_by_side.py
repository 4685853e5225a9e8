"""Builds the tables that set the encoders side by side: layers down, and encoders across."""

from collections.abc import Iterator, Sequence

from layerprobe.analysis.cells import ScoredCell
from layerprobe.report.comparable_runs import ComparableRuns, in_depth_order
from layerprobe.report.phrases import metric_name, pooling_name
from layerprobe.report.tables import ReportTable, TableNumber, TableValue

_MOST_COLUMNS = 5
_ABOUT = (
    "Test scores with 95% intervals. Bold is an encoder's best layer on validation data, if it "
    "stands out. A "
    "blank is a layer that the encoder lacks, or that was not scored."
)


def side_by_side_tables(runs: ComparableRuns) -> Iterator[ReportTable]:
    """Yield a table for each task that several encoders share, or more if one would be too wide."""
    count = 0
    for task, about in runs.tasks.items():
        cells = [cell for cell in runs.brief_cells if cell.task == task]
        encoders = len({cell.encoder for cell in cells})
        if encoders < 2:
            continue
        metric = metric_name(about["metric"])
        title = f"The encoders by layer on {runs.task_name(task)}, in {metric}"
        caption = runs.brief_about(_ABOUT)
        columns = _columns(cells)
        # If there is room, a table ends only where each encoder has had its turn.
        size = _MOST_COLUMNS // encoders * encoders or _MOST_COLUMNS
        if len(columns) <= _MOST_COLUMNS:
            size = _MOST_COLUMNS
        for start in range(0, len(columns), size):
            shown = columns[start : start + size]
            header = [
                f"{runs.encoder_names[label]}\n{pooling_name(pooling)}" for label, pooling in shown
            ]
            count += 1
            rows = _rows(runs, cells, shown)
            yield ReportTable(f"layers-{count}", title, caption, ["Layer", *header], rows)


def _columns(cells: Sequence[ScoredCell]) -> list[tuple[str, str]]:
    """Return each (encoder, pooling): all the encoders at their first pooling, then the second."""
    poolings: dict[str, list[str]] = {}
    columns = list(dict.fromkeys((cell.encoder, cell.pooling) for cell in cells))
    for label, pooling in columns:
        poolings.setdefault(label, []).append(pooling)
    return sorted(columns, key=lambda column: poolings[column[0]].index(column[1]))


def _rows(
    runs: ComparableRuns, cells: Sequence[ScoredCell], columns: Sequence[tuple[str, str]]
) -> list[list[TableValue]]:
    scores = {
        (cell.layers, cell.encoder, cell.pooling): TableNumber(
            *cell.test, strong=runs.statuses.get(cell) == "chosen"
        )
        for cell in cells
        if (cell.encoder, cell.pooling) in columns
    }
    return [
        [layer, *(scores.get((layer, *column), "") for column in columns)]
        for layer in in_depth_order([layer for layer, _, _ in scores])
    ]
