"""Writes the report's figures for a paper: each as PDF and SVG, with its caption beside it."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from matplotlib import rc_context

from layerprobe.core.files import atomic_write, write_text
from layerprobe.core.messages import logger
from layerprobe.report import cost_curves, curves, heatmaps, transfer_maps
from layerprobe.report.charts import ChartGroup
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.figure_text import STYLE
from layerprobe.report.figure_width import spans_columns
from layerprobe.report.head_maps import head_maps
from layerprobe.report.heatmaps import Heatmap
from layerprobe.report.latex import latex_figure, latex_figures_document
from layerprobe.report.paper_charts import draw_charts, split_charts
from layerprobe.report.paper_heatmaps import MapFigure, draw_heatmap, fit_heatmap
from layerprobe.report.phrases import listed, printable

_CHOICE_MARKS = (
    "A box marks the best on validation data, if it stands out; a line, no significant "
    "difference from it."
)


class _PaperFigure(NamedTuple):
    """One exported figure, before it is drawn."""

    name: str
    """Its files' name without a suffix, such as 'curves-1'."""
    content: MapFigure | ChartGroup
    caption: str


def write_figures(
    runs: ComparableRuns,
    maps: dict[str, list[Heatmap]],
    notes: Sequence[str],
    width: float,
    folder: Path,
    subfolder: str,
) -> None:
    """Write each figure with its captions, and figures.tex, which shows them all.

    `maps` are those of `all_heatmaps`, and `notes` end each caption. `width` is in inches.
    `subfolder` is where `folder` lies within the export, or '' if it is the export's own.
    """
    names, has_all_glyphs = [], True
    for name, content, caption in [*_maps(runs, maps, width), *_charts(runs, width)]:
        caption = printable(" ".join([caption, *notes]))
        has_all_glyphs &= _save(content, width, folder / name)
        write_text(folder / f"{name}.txt", caption + "\n")
        environment = latex_figure(name, caption, subfolder, wide=spans_columns(width))
        write_text(folder / f"{name}-figure.tex", environment)
        names.append(f"{name}-figure")
    write_text(folder / "figures.tex", latex_figures_document(names, width, subfolder))
    if not has_all_glyphs:
        logger.warning(
            "The PDF figures' font lacks some characters of your names. The SVG files have them."
        )


def _save(content: MapFigure | ChartGroup, width: float, stem: Path) -> bool:
    """Write STEM.pdf and STEM.svg, and return whether the PDF's font had every character."""
    with rc_context(STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        if isinstance(content, MapFigure):
            figure = draw_heatmap(content)
        else:
            figure = draw_charts(content, width)
        for kind, undated in (("pdf", "CreationDate"), ("svg", "Date")):
            with atomic_write(stem.with_name(f"{stem.name}.{kind}")) as temporary:
                figure.savefig(temporary, metadata={undated: None})
    return not any("Glyph" in str(warning.message) for warning in caught)


def _named_parts(
    name: str, parts: Sequence[MapFigure | ChartGroup], title: str, about: str
) -> Iterator[_PaperFigure]:
    """Yield the figures of something that may have been split: NAME, NAME-2, NAME-3 and so on."""
    for number, part in enumerate(parts, 1):
        which = f" (part {number} of {len(parts)})" if len(parts) > 1 else ""
        part_name = name if number == 1 else f"{name}-{number}"
        yield _PaperFigure(part_name, part, f"{title}{which}. {about}".strip())


def _maps(
    runs: ComparableRuns, maps: dict[str, list[Heatmap]], width: float
) -> Iterator[_PaperFigure]:
    by_kind = {
        **maps,
        "heatmap": [replace(m, across=f"layer of {m.title}") for m in maps["heatmap"]],
        "mix": [replace(m, across="layer") for m in maps["mix"]],
        "heads": [replace(m, scale_label="test score") for m in head_maps(runs)],
        "transfer": [
            replace(m, across=m.across or "layer") for m in transfer_maps.transfer_heatmaps(runs)
        ],
    }
    about = {**heatmaps.ABOUT, "transfer": transfer_maps.ABOUT}
    about["heatmap"] = runs.brief_about(f"{about['heatmap']} {_CHOICE_MARKS}")
    about["cka"] = runs.brief_about(about["cka"])
    about["heads"] += f" {_CHOICE_MARKS}"
    for kind, of_kind in by_kind.items():
        for number, heatmap in enumerate(of_kind, 1):
            heatmap, tasks = _without_marks(runs, heatmap)
            text = " ".join([about[kind], *_marked_tasks(runs, tasks)])
            parts = fit_heatmap(heatmap, width)
            yield from _named_parts(f"{kind}-{number}", parts, heatmap.title, text)


def _without_marks(runs: ComparableRuns, heatmap: Heatmap) -> tuple[Heatmap, list[str]]:
    """Return a map whose labels lack marks such as '(subsample)', and the tasks that had them.

    If no label or title names a task with its mark, as in a CKA map, all tasks are returned.
    """
    labels, found = [*heatmap.rows, *heatmap.columns], []
    for task in runs.tasks:
        marked = runs.task_name(task)
        if any(text.startswith(marked) for text in [*labels, heatmap.title]):
            found.append(task)
        labels = [
            runs.task_names[task] + text.removeprefix(marked) if text.startswith(marked) else text
            for text in labels
        ]
    rows, columns = labels[: len(heatmap.rows)], labels[len(heatmap.rows) :]
    return replace(heatmap, rows=rows, columns=columns), found or list(runs.tasks)


def _marked_tasks(runs: ComparableRuns, tasks: Sequence[str]) -> list[str]:
    """Return sentences that say which tasks have which marks, such as 'subsample'."""
    by_mark: dict[str, list[str]] = {}
    for task in tasks:
        by_mark.setdefault(runs.marks[task], []).append(runs.task_names[task])
    sentences = []
    for mark, names in by_mark.items():
        subject = "All tasks" if len(names) == len(tasks) > 1 else listed(names)
        verb = "is" if len(names) == 1 else "are"
        if mark:
            sentences.append(f"{subject} {verb} marked {listed(mark.strip('()').split(', '))}.")
    return sentences


def _charts(runs: ComparableRuns, width: float) -> Iterator[_PaperFigure]:
    for number, group in enumerate(curves.chart_groups(runs), 1):
        names = listed(runs.encoder_names[label] for label in group.encoders)
        title = f"Test scores of {names}, by {group.axis}"
        if len(group.encoders) == 1:  # the legend does not name it
            group = group._replace(axis=f"{group.axis} of {names}")
        yield from _chart_parts(runs, f"curves-{number}", group, width, title, [])
    for number, group in enumerate(cost_curves.cost_groups(runs), 1):
        title = f"Test scores of {group.title}, by the size of a vector in float32"
        group = group._replace(axis=f"{group.axis} of {group.title}")
        remarks = [cost_curves.CHOICE_OF_POINTS]
        yield from _chart_parts(runs, f"costs-{number}", group, width, title, remarks)


def _chart_parts(
    runs: ComparableRuns,
    name: str,
    group: ChartGroup,
    width: float,
    title: str,
    remarks: Sequence[str],
) -> Iterator[_PaperFigure]:
    """Yield a group's figures, with the marks of their tasks moved into the captions."""
    unmarked = group._replace(charts=[chart._replace(mark="") for chart in group.charts])
    parts = split_charts(unmarked, width)
    for part, figure in zip(parts, _named_parts(name, parts, title, ""), strict=True):
        marks = _marked_tasks(runs, [chart.task for chart in part.charts])
        caption = " ".join([figure.caption, curves.describe_marks(part), *remarks, *marks])
        yield figure._replace(caption=caption)
