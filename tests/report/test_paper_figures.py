"""What a paper needs of the figures and tables: their size, axes, colours, seeds and labels."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.analysis.seeds import mean_over_seeds, mean_with_interval
from layerprobe.metrics.resampling import Draws
from layerprobe.report.curve_styles import curve_style
from layerprobe.report.curves import chart_groups
from layerprobe.report.figure_width import parse_width
from layerprobe.report.heatmaps import Heatmap, all_heatmaps
from layerprobe.report.paper_charts import draw_charts, split_charts
from layerprobe.report.paper_heatmaps import draw_heatmap, fit_heatmap
from layerprobe.report.table_layout import Subheading, lay_out
from layerprobe.report.tables import ReportTable, TableNumber
from tests.report import planted

LONG = "Meta-Llama-3.1-8B-Instruct-finetuned-on-{}-2024-05-checkpoint-1000-merged-final"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Two encoders of equal depth, one of them scored in part, and a shallower one."""
    folder = tmp_path_factory.mktemp("figures")
    first = type(LONG.format("tickets"), (planted.Stack,), {})([0, 1, 5, 2])
    second = type(LONG.format("reviews"), (planted.Stack,), {})([1, 0, 0, 0], 1)
    encoders = [
        {"name": first, "pooling": "mean,max"},
        {"name": second, "layers": "0,1,2"},
        {"name": planted.Stack([0, 3]), "pooling": "max"},
    ]
    options = {"protocol": "quick", "out": folder / "run", "cache": folder / "cache"}
    options |= {"tokenizer": planted.tokenize, "controls": "shuffled"}
    return layerprobe.sweep(encoders, tasks=planted.table(90), **options)


def assert_readable(figure):
    """No text is small, outside the figure, or on top of other text."""
    figure.draw_without_rendering()
    texts = list(figure.texts)
    for axes in figure.axes:
        texts += axes.get_legend().get_texts() if axes.get_legend() else []
        if axes.axison:
            texts += [axes.title, axes.xaxis.label, axes.yaxis.label, *axes.get_xticklabels()]
            low, high = sorted(axes.get_ylim())
            texts += [t for t in axes.get_yticklabels() if low <= t.get_position()[1] <= high]
    texts = [text for text in texts if text.get_text()]
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
    boxes = [(text.get_text(), text.get_window_extent().padded(-1)) for text in texts]
    for text, box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
    assert not [(a, b) for (a, x), (b, y) in combinations(boxes, 2) if x.overlaps(y)]


def test_encoders_of_equal_depth_share_their_axes(results):
    everyone, equal, first, second, shallow = chart_groups(results._analysis)
    assert (everyone.axis, equal.axis) == ("share of the depth scored", "layer")
    assert first.ticks == second.ticks == equal.ticks != shallow.ticks
    assert [point.x for point in equal.charts[0].curves[1].points] == [0, 1 / 3, 2 / 3]
    assert first.charts[0].limits == second.charts[0].limits
    assert first.charts[0].limits[1] >= results.scores()["table"].max()


def test_a_colour_means_one_thing_throughout_a_run(results):
    colours = {}
    for group in chart_groups(results._analysis):
        assert len({(curve.colour, curve.dashes) for curve in group.legend}) == len(group.legend)
        for curve in group.legend:
            colours.setdefault(re.split(r", | \(", curve.label)[0], set()).add(curve.colour)
    assert len(colours) == 3 + 2 + 1 == len(set.union(*colours.values()))
    assert all(len(own) == 1 for own in colours.values())
    assert len({curve_style(number)[0] for number in range(60)}) == 60


@pytest.mark.parametrize(("width", "inches"), [("column", 3.03), ("12.7cm", 5)])
def test_the_legend_is_whole_and_covers_no_data(results, width, inches):
    figure = results.plot(width=width)
    assert figure.get_figwidth() == pytest.approx(inches)
    assert_readable(figure)
    legend = figure.axes[0].get_legend()
    shown = ["".join(text.get_text().split()) for text in legend.get_texts()]
    for text, name in zip(shown, results._analysis.encoder_names.values(), strict=True):
        assert text.startswith(name.replace(" ", ""))
    assert not legend.get_window_extent().overlaps(figure.axes[1].bbox)


def test_many_tasks_go_on_in_further_figures(results):
    group = chart_groups(results._analysis)[0]
    charts = [group.charts[0]._replace(task_name=f"task {i}") for i in range(21)]
    parts = split_charts(group._replace(charts=charts), 3.03)
    assert len(parts) > 1 and [chart for part in parts for chart in part.charts] == charts
    figure = draw_charts(parts[0], 3.03)
    assert figure.get_figheight() < 6.5
    assert_readable(figure)


def test_a_large_map_is_turned_or_split_and_loses_no_number():
    values = np.arange(12 * 33).reshape(12, 33) / 10
    rows, columns = [f"task {i}" for i in range(12)], list(map(str, range(33)))
    parts = fit_heatmap(Heatmap("", rows, columns, values, values / 40, 1), 3.03)
    found = {
        (part.columns[j], part.rows[i]): float(text)
        for part in parts
        for (i, j), text in np.ndenumerate(part.texts)
    }
    assert found == {(rows[i], columns[j]): value for (i, j), value in np.ndenumerate(values)}


def test_cka_maps_have_a_colour_bar_and_name_both_axes(results):
    heatmap = next(m for m in all_heatmaps(results._analysis)["cka"] if m.down != m.across)
    (part,) = fit_heatmap(heatmap, 3.03)
    figure = draw_heatmap(part)
    assert_readable(figure)
    axes, bar = figure.axes
    assert "tickets" in axes.get_ylabel() and "reviews" in axes.get_xlabel()
    assert bar.get_xlabel() == "linear CKA" and bar.get_xlim() == (0, 1)


def test_one_table_sets_the_encoders_side_by_side(results):
    latex = results.to_latex("layers")
    assert r"\label{tab:layers-1}" in latex
    scores = pd.read_csv(results.path / "results.csv").query("metric == 'acc' and layers == 1")
    first_mean, first_max, second, shallow = scores["value"]
    (line,) = re.findall(r"^1 & .*", latex, re.M)
    found = [float(re.search(r"\d+\.\d", cell)[0]) for cell in line.split("&")[1:]]
    assert found == pytest.approx([first_mean, second, shallow, first_max], abs=0.051)
    (last,) = re.findall(r"^3 & .*", latex, re.M)
    assert [bool(cell.strip()) for cell in last.split("&")[1:]] == [True, False, False, True]


def test_long_names_become_subheadings_on_every_page():
    rows = [["SST2", LONG.format("x"), str(i), TableNumber(i, 0, 99)] for i in range(60)]
    layout = lay_out(ReportTable("t", "", "", ["Task", "Encoder", "Layers", "Test"], rows))
    for page in layout.pages:
        lines = [row.text for row in page if isinstance(row, Subheading)]
        assert "".join(lines) == "SST2" + LONG.format("x")
    kept = [row[0] for page in layout.pages for row in page if not isinstance(row, Subheading)]
    assert kept == [[str(i)] for i in range(60)] and len(layout.pages) == 2


def test_curves_show_the_mean_over_seeds(tmp_path):
    options = {"tasks": planted.table(150), "protocol": "senteval-fast", "seeds": 3}
    results = planted.sweep(tmp_path / "run", [1, 2], **options)
    rows = pd.read_csv(results.path / "results.csv").query("metric.str.startswith('acc:seed')")
    by_layer = rows.groupby("layers")["value"]
    figure = results.plot()
    assert by_layer.std().max() > 0
    assert figure.axes[1].lines[0].get_ydata() == pytest.approx(by_layer.mean().to_numpy())
    assert "mean over 3 seeds" in " ".join(figure.get_supxlabel().split())


def test_seeds_that_agree_get_one_seeds_interval(signal):
    for cell in signal._analysis.cells:
        assert mean_over_seeds(cell) == pytest.approx(cell.test, abs=0.01)


def test_without_noise_from_examples_the_interval_is_students():
    scores = [70.0, 74.0, 75.0]
    found = mean_with_interval(scores, [Draws(np.full(2001, x)) for x in scores], (0, 100))
    expected = stats.t.interval(0.95, 2, np.mean(scores), stats.sem(scores))
    assert found == pytest.approx((73, *expected))


@pytest.mark.parametrize(
    ("width", "inches"), [("Page", 6.29), (3, 3), ("3.25 in", 3.25), ("127mm", 5), ("216.81pt", 3)]
)
def test_widths(width, inches):
    assert parse_width(width) == pytest.approx(inches)


def test_the_export_has_the_width_asked_for(hostile, cli):
    assert cli("report", hostile.path, "--out=r.html", "--export=paper", "--width=5in")[0] == 0
    for path in Path("paper").glob("*.pdf"):
        assert re.search(rb"/MediaBox \[ 0 0 360 ", path.read_bytes())
    assert r"\begin{figure*}" in Path("paper/curves-1-figure.tex").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": "wide", "export": "paper"}, "`width` is 'wide'. Give 'column'"),
        ({"width": 240, "export": "paper"}, "240 inches"),
        ({"width": True, "export": "paper"}, "a number of inches"),
        ({"width": "page"}, "width of exported figures"),
    ],
)
def test_a_bad_width_is_refused_before_anything_is_written(signal, options, message):
    with pytest.raises(LayerprobeError, match=message):
        signal.report("page.html", **options)
    assert not list(Path().iterdir())
