"""The page in Chromium: sorting, filters, values, narrow and dark screens, and print."""

import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

from layerprobe.report.files import report_runs
from tests.report import planted
from tests.report.planted import HOSTILE

_OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
LAYERS = [str(layer) for layer in range(33)]
LONG_NAME = "support_tickets_by_intent_and_by_region_for_the_second_quarter"
ROWS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"


def program(name):
    path = shutil.which(name)
    if not path:
        assert not os.environ.get("LAYERPROBE_TEST_DATA"), f"{name} is not on the PATH"
        pytest.skip(f"needs {name} on the PATH")
    return path


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a page, which must ask for nothing else and raise no error."""
    pages, addresses, requests, complaints = [], [], [], []

    def open_page(path, **options):
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror"):
            page.on(event, lambda what: complaints.append(str(what)))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        addresses.append(path.as_uri())
        page.goto(addresses[-1])
        return page

    yield open_page
    for page in pages:
        page.close()
    assert (requests, complaints) == (addresses, [])


@pytest.fixture(scope="module")
def deep(browser, tmp_path_factory):
    """Two encoders of 33 layers on one task. The first has a few layers on another task too.

    A text is one token, so the curves of its two poolings there lie on top of each other.
    """
    folder = tmp_path_factory.mktemp("deep")
    pd.DataFrame(planted.table(90)).to_csv(other := folder / f"{LONG_NAME}.csv", index=False)
    late, early = (5 * np.exp(-(((np.arange(33) - peak) / 5) ** 2)) for peak in (28, 6))
    few = {"layers": "2,12,28", "pooling": "mean,max", "controls": "majority,shuffled"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("layerprobe.runner.running.write_report", lambda results: None)
        runs = [
            planted.sweep(folder / "a", late, "LateV2", planted.table(150)),
            planted.sweep(folder / "b", early, "EarlyV2", planted.table(150), weights_seed=1),
            planted.sweep(folder / "c", late, "LateV2", str(other), **few),
        ]
    report_runs([run.path for run in runs], folder / "page.html", None)
    table = pd.concat([run.table for run in runs])
    return SimpleNamespace(path=folder / "page.html", runs=runs, table=table)


def said(row):
    return f"{row.value:.1f} (95% interval {row.ci_low:.1f} to {row.ci_high:.1f})"


def choose(page, **options):
    """Set each filter to its first option that begins with the given text."""
    for name, start in options.items():
        menu = page.locator(f"select[name={name.strip('_')}]")
        names = menu.locator("option").all_text_contents()
        menu.select_option(label=next(name for name in names if name.startswith(start)))


def test_the_page_sorts_offline_and_shows_markup_as_text(visit, signal, hostile):
    page = visit(signal.path / "report.html")
    layers = page.locator("#scores tbody td:nth-child(2)")
    scores = signal.scores().droplevel([0, 2])["table"]
    assert layers.all_inner_texts() == list(scores.index)
    page.locator("#scores").get_by_role("button", name="Test").click()
    assert scores[layers.all_inner_texts()].tolist() == sorted(scores, reverse=True)
    page.keyboard.press("Enter")
    assert scores[layers.all_inner_texts()].tolist() == sorted(scores)
    assert page.locator("#scores [aria-sort]").get_attribute("aria-sort") == "ascending"
    page.locator("#scores .sheet").focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert layers.all_inner_texts() == list(scores.index)

    page = visit(hostile.path / "report.html")
    for where in ("#findings", "#heatmap", "#curves", "#examples .examples", "#protocol"):
        assert HOSTILE in page.locator(where).first.inner_text()
    for where in ("#examples", "#tokens"):
        assert "<b>&\\" in page.locator(where).inner_text()
    for where in ("#heatmap tbody td", "#curves .charts svg"):
        page.locator(where).first.hover()
        assert HOSTILE in page.locator("#tip").inner_text()
    assert page.locator("script").count() == 1 and not page.locator("b, i, img").count()


@pytest.mark.parametrize(("paper", "filtered"), [("A4", True), ("Letter", False)])
def test_print_has_every_layer_and_column(visit, deep, tmp_path, paper, filtered):
    page = visit(deep.path, color_scheme="dark")
    if filtered:
        choose(page, encoder="Early", from_="3", to="4")
    headings = page.locator(".sortable th").all_text_contents()
    page.pdf(path=tmp_path / "page.pdf", format=paper)
    command = [program("pdftotext"), "-layout", tmp_path / "page.pdf", "-"]
    printed = subprocess.check_output(command, text=True)
    lines = [line.split() for line in printed.partition("Layer curves")[0].splitlines()]

    in_maps = [word for line in lines if line[:1] == ["table"] for word in line[1:]]
    scores = [value for run in deep.runs[:2] for value in run.scores()["table"]]
    assert [float(word) for word in in_maps[-66:]] == pytest.approx(scores, abs=0.051)
    assert lines.count(LAYERS[:17]) == lines.count(LAYERS[17:]) == 2
    all_scores = printed.partition("All scores")[2].partition("Similarity of layers")[0]
    for row in deep.table.query("task == 'table' and metric == 'acc'").itertuples():
        cells = f"{row.encoder[:4]}\\S* {row.layers} mean \\S+ {row.value:.1f} \\[{row.ci_low:.1f},"
        assert re.search(cells.replace(" ", " +"), all_scores), row
    assert all("Pooling" in sheet for sheet in all_scores.split("\f") if "LateV2" in sheet)
    differences = printed.partition("Every difference")[2].partition("Best variants")[0]
    assert re.findall(r"table +(\d+) +mean", differences) == LAYERS
    assert {word for heading in headings for word in heading.split()} <= set(printed.split())
    assert printed.count("Scores of each class") == 3  # two of them are folded away on screen

    # A PDF can hold text that is clipped, and Chromium shrinks a page that is too wide.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": (width := int((210 - 24) / 25.4 * 96)), "height": 1000})
    overflowing = """width => [...document.querySelectorAll("article *")].filter(x =>
        x.getBoundingClientRect().right > width + 1
        || x.scrollWidth > x.clientWidth && getComputedStyle(x).overflowX != "visible"
    ).map(x => x.outerHTML.slice(0, 100))"""
    assert page.evaluate(overflowing, width) == []
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_filters_are_exact_and_say_what_they_leave(visit, deep):
    page = visit(deep.path)
    rows, status = page.locator("#scores tbody tr:visible"), page.locator("output")

    def shown():
        return [(row[0][:5], row[1][:4], row[2], row[3]) for row in rows.evaluate_all(ROWS)]

    choose(page, from_="2", to="2")  # not 12, 20 or 32, nor every layer of an encoder called V2
    assert shown() == [
        *(("table", "Late", "2", "mean"), ("table", "Earl", "2", "mean")),
        *(("suppo", "Late", "2", "mean"), ("suppo", "Late", "2", "max")),
    ]
    assert set(page.locator("#heatmap thead th:visible").all_inner_texts()) == {"2"}
    assert page.locator("#heatmap tbody td:visible").count() == 4
    assert status.inner_text() == "4 of 72 scores: layers 2 to 2"

    choose(page, to="12", pooling="max")
    assert shown() == [("suppo", "Late", "2", "max"), ("suppo", "Late", "12", "max")]
    legend = page.locator("#curves .legend li:visible").all_inner_texts()
    assert "max pooling" in map(str.strip, legend) and "mean" not in " ".join(legend)

    choose(page, task="table")
    assert status.inner_text() == "No score matches: task table, pooling max, layers 2 to 12"
    for section in ("scores", "heatmap", "curves", "differences"):
        assert "Nothing here matches the filter." in page.locator(f"#{section}").inner_text()

    page.get_by_role("button", name="Show all").click()
    assert rows.count() == 72 and not page.locator(".no-match:visible").count()
    choose(page, encoder="Late", task="table")
    assert shown() == [("table", "Late", layer, "mean") for layer in LAYERS]
    assert (
        "Early" not in page.locator("#curves").inner_text() + page.locator("#heatmap").inner_text()
    )
    assert "too small" in page.locator("#findings").inner_text()  # it followed the other encoder


def test_the_keyboard_reaches_every_value(visit, deep):
    page = visit(deep.path)
    tip, press = page.locator("#tip"), page.keyboard.press
    late = deep.runs[0].table.query("metric == 'acc'").set_index("layers")
    few = deep.runs[2].table.set_index(["metric", "layers", "pooling"])

    page.locator("select[name=to]").focus()
    press("Tab")
    assert tip.inner_text() == f"table, layer 0\n{said(late.loc['0'])}"
    press("End"), press("ArrowLeft")
    assert tip.inner_text().startswith(f"table, layer 31\n{said(late.loc['31'])}")
    press("ArrowLeft"), press("ArrowLeft"), press("ArrowLeft"), press("ArrowDown")
    assert said(few.loc["acc", "28", "mean"]) in tip.inner_text()
    press("Escape")
    assert not tip.inner_text()
    press("Tab")  # one stop for each map
    assert page.evaluate("document.activeElement.ariaLabel").startswith("Early")

    page.locator(f"#curves svg[aria-label^={LONG_NAME}]").focus()
    press("ArrowRight")
    lines = tip.inner_text().splitlines()[1:]
    assert len(lines) == 5
    for metric, label in (("acc", "layer 12"), ("shuffled_acc", "shuffled labels")):
        for pooling in ("mean", "max"):
            value = said(few.loc[metric, "12", pooling])
            assert any(label in x and f"{pooling} pooling" in x and value in x for x in lines)
    assert f"majority class: {said(few.loc['majority_acc', '12', 'mean'])}" in lines

    page.locator("#differences .charts svg").focus()
    press("End")
    gap = late.value["32"] - deep.runs[1].scores()["table"].iloc[32]
    assert f"layer 32: {gap:z.1f} (95% interval " in tip.inner_text()
    page.locator("#tokens .texts").first.focus()
    assert re.fullmatch(r"\d+\nscore [-+][\d.]+", tip.inner_text())
    stops = "[...document.querySelectorAll('section *')].filter(x => x.tabIndex >= 0).length"
    assert page.evaluate(stops) < 50


def test_a_dark_phone_shows_values_on_tap_and_fits_the_page(visit, deep):
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True}
    page = visit(deep.path, color_scheme="dark", **phone)
    page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 25, 29)"
    late, early = (run.table.query("metric == 'acc'").iloc[30] for run in deep.runs[:2])
    tip = page.locator("#tip")
    page.locator("#heatmap tbody td").nth(30).tap()
    box = tip.bounding_box()
    assert said(late) in tip.inner_text() and 0 <= box["x"] < box["x"] + box["width"] <= 390
    page.locator("#curves .charts .curve").first.locator("[data-tip]").nth(30).tap(force=True)
    assert f"layer 30: {said(late)}" in tip.inner_text()
    assert f"layer 30: {said(early)}" in tip.inner_text()
    page.get_by_role("button", name="Filter").tap()
    assert not tip.inner_text() and page.locator("select[name=task]").is_visible()


def test_a_score_has_one_colour_in_light_dark_print_and_the_figure(visit, signal):
    page = visit(signal.path / "report.html")
    read = "squares => squares.map(square => getComputedStyle(square).backgroundColor)"
    found = []
    for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
        page.emulate_media(media=media, color_scheme=scheme)
        found.append(page.locator("#heatmap tbody td:visible").evaluate_all(read))
    assert found[0] == found[1] == found[2]
    colours = np.array([list(map(int, re.findall(r"\d+", colour))) for colour in found[0]])
    assert colours.sum(1).argmin() == signal.scores()["table"].argmax()  # darker is better
    pixels = (255 * imread(signal.path / "layers.png")[..., :3]).round()
    middles = [np.nonzero((pixels == colour).all(2))[1].mean() for colour in colours[1:]]
    assert middles[0] < middles[1] < middles[2]
