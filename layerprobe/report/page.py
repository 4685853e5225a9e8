"""The report as one HTML file that needs no network, and its short form for notebooks."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from layerprobe.analysis.disagreement import DisputedExample, disagreements
from layerprobe.core.files import write_text
from layerprobe.report import curves, grids
from layerprobe.report.comparable_runs import ComparableRuns, is_named
from layerprobe.report.findings import findings, general_warnings, overview
from layerprobe.report.phrases import counted, listed, with_interval
from layerprobe.report.plotting import ChartArea
from layerprobe.report.provenance import citations, protocol_of, records
from layerprobe.report.tables import tables

_EXAMPLES = 4


class Contrast(NamedTuple):
    """Test examples that one variant gets right and another wrong."""

    right: str
    wrong: str
    total: int
    examples: Sequence[DisputedExample]


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("layerprobe.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"Frame": ChartArea, "ABOUT": {**grids.ABOUT, "curves": curves.ABOUT}}
    templates.filters |= {"counted": counted, "with_interval": with_interval}
    return templates


def write_page(studies: Sequence[ComparableRuns], apart: Sequence[str], path: Path) -> None:
    """Each study has a part of its own. `apart` says why there are several."""
    names = list(dict.fromkeys(name for study in studies for name in study.encoders.values()))
    title = counted(len(names), "encoder") if names[3:] else listed(names or ["No scores yet"])
    parts = [_part(study) for study in studies]
    page = _templates().get_template("page.html").render(title=title, parts=parts, apart=apart)
    write_text(path, page)


def notebook_html(study: ComparableRuns) -> str:
    """The findings and the heat maps, with no script, and no style that reaches outside."""
    template = _templates().get_template("notebook.html")
    return template.render(part=_opening(study), maps=list(grids.score_grids(study)))


def _opening(study: ComparableRuns) -> dict[str, Any]:
    by_task = groupby(findings(study), lambda finding: finding.task)
    return {
        "study": study,
        "overview": overview(study),
        "findings": {task: list(own) for task, own in by_task},
        "warnings": general_warnings(study),
        "failures": [each for run in study.runs for each in run.info["failures"].items()],
    }


def _part(study: ComparableRuns) -> dict[str, Any]:
    figures = grids.grids(study)
    return _opening(study) | {
        "grids": figures,
        "sheets": curves.sheets(study),
        "tables": tables(study),
        "contrasts": dict(_contrasts(study)),
        "protocol": protocol_of(study),
        "records": records(study),
        "citations": citations(study, figures),
    }


def _contrasts(study: ComparableRuns) -> Iterator[tuple[str, list[Contrast]]]:
    """The chosen variant against the worst on test, both ways round."""
    for (task, label), choice in study.choices.items():
        if is_named(choice):
            a, b = choice.best, min(choice.worse, key=lambda cell: cell.test.value)
            names, (won, lost) = (study.name(a), study.name(b)), disagreements(a, b, _EXAMPLES)
            both = [Contrast(*names, *won), Contrast(names[1], names[0], *lost)]
            if both[0].total:
                encoder = f", {study.encoders[label]}" * (len(study.encoders) > 1)
                yield study.task_name(task) + encoder, both
