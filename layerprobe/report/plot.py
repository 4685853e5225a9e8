"""Draws the figure of `Results.plot`: the report's curves of score against layer."""

from collections.abc import Sequence
from functools import partial
from io import BytesIO

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from layerprobe.core.errors import LayerprobeError
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.curves import ABOUT, COLOURS, Chart, ChartGroup, chart_groups
from layerprobe.report.paper_figures import captioned_figure


def plot_curves(
    runs: ComparableRuns, task: str | None, encoder: str | None, notes: Sequence[str]
) -> Figure:
    """Return a figure with a chart for `task`, or for every task, and `notes` in its caption.

    `encoder` is a label. Without it, several encoders get a curve each.
    """
    if encoder is None and len(runs.encoder_names) == 1:
        (encoder,) = runs.encoder_names
    group = _all_encoders(runs) if encoder is None else _one_encoder(runs, encoder)
    charts = [chart for chart in group.charts if task in (None, chart.task)]
    if not charts:
        raise LayerprobeError(f"There are no scores to draw for {task} of {group.title}.")
    figure = captioned_figure(group._replace(charts=charts), " ".join([ABOUT, *notes]))
    # Without this, a notebook draws figures only after pyplot has chosen its back end.
    vars(figure)["_repr_png_"] = partial(_as_png, figure)
    return figure


def _as_png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _all_encoders(runs: ComparableRuns) -> ChartGroup:
    """Return the charts with a curve for each encoder, or raise if they would leave any out."""
    groups = [group for group in chart_groups(runs) if group.axis != "layer"]
    if groups:
        (group,) = groups
        has_all_tasks = len(group.charts) == len(runs.tasks)
        if has_all_tasks and len(group.legend) == len(runs.encoder_names):
            return group
    raise LayerprobeError(
        f"These encoders do not fit one figure, which takes up to {len(COLOURS)}, with several "
        "numbered layers each and shared tasks. Give `encoder` one of: "
        f"{', '.join(runs.encoder_names)}."
    )


def _one_encoder(runs: ComparableRuns, label: str) -> ChartGroup:
    """Return an encoder's charts, with all of its poolings and controls."""
    groups = [group for group in chart_groups(runs) if group.title == runs.encoder_names[label]]
    if not groups:
        raise LayerprobeError(f"There are no scores to draw for {label}.")
    return groups[0] if len(groups) == 1 else _merged(groups)


def _merged(groups: Sequence[ChartGroup]) -> ChartGroup:
    """Join groups that the report keeps apart for want of colours, and colour the curves anew."""
    palette = colormaps["turbo"].resampled(len(groups) * len(COLOURS))
    charts: dict[str, Chart] = {}
    for number, group in enumerate(groups):
        colours = {old: to_hex(palette(number * len(COLOURS) + i)) for i, old in enumerate(COLOURS)}
        for chart in group.charts:
            curves = list(charts[chart.task].curves) if chart.task in charts else []
            for curve in chart.curves:
                curves.append(curve._replace(colour=colours.get(curve.colour, curve.colour)))
            charts[chart.task] = chart._replace(curves=curves)
    return groups[0]._replace(charts=list(charts.values()))
