"""Draws the figure of `Results.plot`: the report's curves of score against layer."""

from collections.abc import Sequence
from functools import partial
from io import BytesIO

from matplotlib.figure import Figure

from layerprobe.core.errors import LayerprobeError
from layerprobe.report.charts import Chart, ChartGroup
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.curve_styles import MOST_ENCODERS
from layerprobe.report.curves import chart_groups, describe_marks
from layerprobe.report.figure_width import parse_width
from layerprobe.report.paper_charts import draw_charts

_SCREEN_WIDTHS = (4.0, 6.0, 8.0, 10.0)
"""The default width in inches of one chart, two, three, and more."""
_NOTEBOOK_DPI = 130


def plot_curves(
    runs: ComparableRuns,
    task: str | None,
    encoder: str | None,
    notes: Sequence[str],
    width: str | float | None = None,
) -> Figure:
    """Return a figure with a chart for `task`, or for every task, and `notes` in its caption.

    `encoder` is a label. Without it, several encoders get a curve each. No file goes with this
    figure, so it holds its own caption and the marks of its tasks.
    """
    inches = None if width is None else parse_width(width)
    if encoder is None and len(runs.encoder_names) == 1:
        (encoder,) = runs.encoder_names
    group = _all_encoders(runs) if encoder is None else _one_encoder(runs, encoder)
    charts = [chart for chart in group.charts if task in (None, chart.task)]
    if not charts:
        raise LayerprobeError(f"There are no scores to draw for {task} of {group.title}.")
    group = group._replace(charts=charts)
    inches = inches or _SCREEN_WIDTHS[: len(charts)][-1]
    figure = draw_charts(group, inches, group.title, " ".join([describe_marks(group), *notes]))
    # Without this, a notebook draws figures only after pyplot has chosen its back end.
    vars(figure)["_repr_png_"] = partial(_as_png, figure)
    return figure


def _as_png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=_NOTEBOOK_DPI)
    return buffer.getvalue()


def _all_encoders(runs: ComparableRuns) -> ChartGroup:
    """Return the charts with a curve for each encoder, or raise if they would leave any out."""
    for group in chart_groups(runs):
        has_all_tasks = len(group.charts) == len(runs.tasks)
        if has_all_tasks and len(group.encoders) == len(group.legend) == len(runs.encoder_names):
            return group
    raise LayerprobeError(
        f"These encoders do not fit one figure, which takes up to {MOST_ENCODERS}, with several "
        "numbered layers each and shared tasks. Give `encoder` one of: "
        f"{', '.join(runs.encoder_names)}."
    )


def _one_encoder(runs: ComparableRuns, label: str) -> ChartGroup:
    """Return an encoder's charts, with all of its poolings and controls."""
    groups = [group for group in chart_groups(runs) if list(group.encoders) == [label]]
    if not groups:
        raise LayerprobeError(f"There are no scores to draw for {label}.")
    return groups[0] if len(groups) == 1 else _merged(groups)


def _merged(groups: Sequence[ChartGroup]) -> ChartGroup:
    """Join groups that the report keeps apart so as not to crowd them."""
    charts: dict[str, Chart] = {}
    for chart in (chart for group in groups for chart in group.charts):
        earlier = charts[chart.task].curves if chart.task in charts else []
        distinct = {curve.label: curve for curve in [*earlier, *chart.curves]}  # controls repeat
        charts[chart.task] = chart._replace(curves=list(distinct.values()))
    return groups[0]._replace(charts=list(charts.values()))
