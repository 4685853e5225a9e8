"""Renders the report as one HTML file that needs no network, or in short for notebooks."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from layerprobe.core.files import write_text
from layerprobe.report import (
    cost_curves,
    curves,
    differences,
    error_analysis,
    heatmaps,
    page_charts,
    token_colours,
    transfer_maps,
)
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.filters import FilterChoices, Scope
from layerprobe.report.findings import findings, general_warnings, overview
from layerprobe.report.head_maps import head_maps
from layerprobe.report.page_tables import difference_table
from layerprobe.report.phrases import counted, listed, shortened, with_interval
from layerprobe.report.provenance import citations, describe_protocol, provenance_tables
from layerprobe.report.tables import tables

# What fits across A4 and Letter, at the sizes in page.css.
_PRINTED_COLUMNS, _PRINTED_BARE_COLUMNS = 17, 40
_LONGEST_UNBROKEN_WORD = 12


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
        "ChartArea": page_charts.ChartArea,
        "Scope": Scope,
        "CHOSEN_COLOUR": heatmaps.CHOSEN_COLOUR,
        "ABOUT": {
            **heatmaps.ABOUT,
            "curves": curves.ABOUT,
            "costs": cost_curves.ABOUT,
            "transfer": transfer_maps.ABOUT,
            "differences": differences.ABOUT,
            "errors": error_analysis.ABOUT,
            "tokens": token_colours.ABOUT,
        },
    }
    templates.filters |= {
        "counted": counted,
        "shortened": shortened,
        "with_interval": with_interval,
        "gradient": _gradient,
        "printed_blocks": _printed_blocks,
        "colour_style": page_charts.colour_style,
        "curve_scope": page_charts.curve_scope,
        "point_name": page_charts.point_name,
    }
    templates.tests |= {"level": page_charts.is_level, "long": _has_long_word}
    return templates


def _gradient(palette: str) -> str:
    """Return a palette as a CSS gradient."""
    rgb, _ = heatmaps.shade_colours(np.linspace(0, 1, 9), palette)
    return f"linear-gradient(90deg,{','.join(f'#{row.tobytes().hex()}' for row in rgb)})"


def _printed_blocks(heatmap: heatmaps.Heatmap) -> list[range]:
    """Return the columns of each of the tables in which a map is printed."""
    most = _PRINTED_BARE_COLUMNS if heatmap.hide_numbers else _PRINTED_COLUMNS
    return heatmap.column_blocks(most - 2 * len(heatmap.extra_columns))


def _has_long_word(text: str) -> bool:
    """Return whether a table's entry may have to be broken within a word to fit on paper."""
    return any(len(word) > _LONGEST_UNBROKEN_WORD for word in text.split())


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
    part = _findings_context(runs) | {"is_printable": False}
    return template.render(part=part, maps=maps, heads=head_maps(runs))


def _findings_context(runs: ComparableRuns) -> dict[str, Any]:
    """Return the values from which the templates render the findings."""
    by_task = groupby(findings(runs), lambda finding: finding.task)
    return {
        "runs": runs,
        "filters": FilterChoices(runs),
        "overview": overview(runs),
        "findings": {task: list(of_task) for task, of_task in by_task},
        "warnings": general_warnings(runs),
        "failures": [failure for run in runs.members for failure in run.info["failures"].items()],
    }


def _part_context(runs: ComparableRuns) -> dict[str, Any]:
    """Return the values from which the template renders one part of the page."""
    figures = heatmaps.all_heatmaps(runs)
    figures["transfer"] = list(transfer_maps.transfer_heatmaps(runs))
    context, gaps = _findings_context(runs), differences.encoder_differences(runs)
    return context | {
        "is_printable": True,
        "heatmaps": figures,
        "head_maps": head_maps(runs),
        "chart_groups": curves.chart_groups(runs),
        "cost_groups": cost_curves.cost_groups(runs),
        "difference_groups": differences.difference_groups(runs, gaps),
        "difference_table": difference_table(runs, gaps),
        "difference_tags": [context["filters"].tags(Scope.of(gap.a, gap.b)) for gap in gaps],
        "tables": tables(runs),
        "errors": list(error_analysis.error_analyses(runs)),
        "protocol": describe_protocol(runs),
        "records": provenance_tables(runs),
        "citations": citations(runs, figures),
    }
