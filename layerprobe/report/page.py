"""Renders the report as one HTML file that needs no network, or in short for notebooks."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.ticker import MaxNLocator

from layerprobe.analysis.disagreement import Disagreement, disagreements
from layerprobe.core.files import write_text
from layerprobe.report import cost_curves, curves, heatmaps, transfer_maps
from layerprobe.report.comparable_runs import ComparableRuns, has_clear_best
from layerprobe.report.curves import Chart, CurvePoint
from layerprobe.report.findings import findings, general_warnings, overview
from layerprobe.report.head_maps import head_maps
from layerprobe.report.phrases import counted, listed, with_interval
from layerprobe.report.provenance import citations, describe_protocol, provenance_tables
from layerprobe.report.tables import class_tables, tables

_EXAMPLES = 4


class ChartArea:
    """Converts a chart's values to coordinates in its SVG, whose y axis runs down.

    The template draws the charts itself, since Matplotlib would take a hundred times as long.
    """

    width, left, right, top, bottom = 300, 32, 292, 8, 158
    _INSET = 10

    def __init__(self, chart: Chart) -> None:
        self._low, self._high = chart.limits
        levels = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(self._low, self._high)
        self.levels = [float(level) for level in levels if self._low <= level <= self._high]
        """The scores at which grid lines are drawn."""

    def x(self, share: float) -> float:
        """Return the x coordinate of a position from 0 to 1."""
        usable = self.right - self.left - 2 * self._INSET
        return round(self.left + self._INSET + share * usable, 1)

    def y(self, value: float) -> float:
        """Return the y coordinate of a score."""
        share = (value - self._low) / (self._high - self._low)
        return round(self.bottom - share * (self.bottom - self.top), 1)

    def curve(self, points: Sequence[CurvePoint]) -> str:
        """Return the `points` attribute of the polyline through the scores."""
        return self._coordinates((point.x, point.score.value) for point in points)

    def band(self, points: Sequence[CurvePoint]) -> str:
        """Return the `points` attribute of the polygon that covers the scores' intervals."""
        known = [point for point in points if not math.isnan(point.score.low)]
        upper = [(point.x, point.score.high) for point in known]
        lower = [(point.x, point.score.low) for point in reversed(known)]
        return self._coordinates(upper + lower)

    def _coordinates(self, pairs: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(share)},{self.y(value)}" for share, value in pairs)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("layerprobe.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "ChartArea": ChartArea,
        "ABOUT": {
            **heatmaps.ABOUT,
            "curves": curves.ABOUT,
            "costs": cost_curves.ABOUT,
            "transfer": transfer_maps.ABOUT,
        },
    }
    templates.filters |= {"counted": counted, "with_interval": with_interval}
    return templates


def write_page(groups: Sequence[ComparableRuns], apart: Sequence[str], path: Path) -> None:
    """Write the page, with a part for each group of runs. `apart` says why there are several."""
    names = list(dict.fromkeys(name for runs in groups for name in runs.encoder_names.values()))
    title = counted(len(names), "encoder") if len(names) > 3 else listed(names or ["No scores yet"])
    parts = [_part_context(runs) for runs in groups]
    page = _templates().get_template("page.html").render(title=title, parts=parts, apart=apart)
    write_text(path, page)


def notebook_html(runs: ComparableRuns) -> str:
    """Return the findings and score heat maps as HTML, with no script and only scoped styles."""
    template = _templates().get_template("notebook.html")
    maps = list(heatmaps.score_heatmaps(runs))
    return template.render(part=_findings_context(runs), maps=maps, heads=head_maps(runs))


def _findings_context(runs: ComparableRuns) -> dict[str, Any]:
    """Return the values from which the templates render the findings."""
    by_task = groupby(findings(runs), lambda finding: finding.task)
    return {
        "runs": runs,
        "overview": overview(runs),
        "findings": {task: list(of_task) for task, of_task in by_task},
        "warnings": general_warnings(runs),
        "failures": [failure for run in runs.members for failure in run.info["failures"].items()],
    }


def _part_context(runs: ComparableRuns) -> dict[str, Any]:
    """Return the values from which the template renders one part of the page."""
    figures = heatmaps.all_heatmaps(runs)
    figures["transfer"] = list(transfer_maps.transfer_heatmaps(runs))
    return _findings_context(runs) | {
        "heatmaps": figures,
        "head_maps": head_maps(runs),
        "chart_groups": curves.chart_groups(runs),
        "cost_groups": cost_curves.cost_groups(runs),
        "tables": tables(runs) | class_tables(runs),
        "disagreements": _disagreements(runs),
        "protocol": describe_protocol(runs),
        "records": provenance_tables(runs),
        "citations": citations(runs, figures),
    }


def _disagreements(runs: ComparableRuns) -> dict[str, list[tuple[str, str, Disagreement, bool]]]:
    """Return where each clear best variant and the worst one disagree, both ways round.

    Under each heading are the variant that is right, the one that is wrong, the examples, and
    whether those are a search's queries.
    """
    found = {}
    for (task, label), choice in runs.choices.items():
        if not has_clear_best(choice):
            continue
        worst = min(choice.worse, key=lambda cell: cell.test.value)
        only_best, only_worst = disagreements(choice.best, worst, _EXAMPLES)
        if not only_best.total:
            continue
        heading = runs.task_name(task)
        if len(runs.encoder_names) > 1:
            heading += f", {runs.encoder_names[label]}"
        best_name, worst_name = runs.variant_names(choice.best), runs.variant_names(worst)
        of_queries = "documents" in runs.tasks[task]
        found[heading] = [
            (best_name, worst_name, only_best, of_queries),
            (worst_name, best_name, only_worst, of_queries),
        ]
    return found
