import csv
import html
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import layerprobe
from layerprobe.report.files import report_runs
from layerprobe.report.latex import escape, latex_document, latex_table
from layerprobe.report.tables import ReportTable, TableNumber
from tests.report.planted import HOSTILE


@pytest.fixture(scope="module")
def paper(hostile, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    report_runs([str(hostile.path)], str(folder / "page.html"), str(folder))
    return folder


def test_markdown_keeps_text_as_text_and_has_the_scores(paper, hostile):
    page = MarkdownIt().enable("table").render((paper / "scores-1.md").read_text(encoding="utf-8"))
    assert "<script>" not in page and "<i>" not in page and HOSTILE in html.unescape(page)
    best = hostile.best().iloc[0]
    assert f"<strong>{best.test:.1f} [{best.ci_low:.1f}, {best.ci_high:.1f}]</strong>" in page
    assert "quick is not comparable" in page


def test_the_csv_has_every_pair_and_no_formula(paper, hostile):
    with (paper / "comparisons.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["task"] == HOSTILE and row["encoder_a"].startswith("'=SUM(")
    scores = hostile.scores().iloc[:, 0]
    assert float(row["gap"]) == pytest.approx(scores.iloc[0] - scores.iloc[1], abs=0.01)


def test_figures_hold_text_and_their_captions_lie_beside_them(paper):
    for name in ("heatmap-1", "curves-1", "cka-1"):
        root = ElementTree.parse(paper / f"{name}.svg").getroot()
        text = " ".join(element.text or "" for element in root.findall(".//{*}text"))
        assert "=SUM(<i>$x^$&" in text.replace(" ", "") and "not comparable" not in text
        caption = (paper / f"{name}.txt").read_text(encoding="utf-8")
        assert "=SUM(<i>$x^$&" in caption and "quick is not comparable" in caption
        latex = (paper / f"{name}-figure.tex").read_text(encoding="utf-8")
        assert f"\\label{{fig:{name}}}" in latex and "quick is not comparable" in latex
        assert not root.findall(".//{*}script")
        assert (paper / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_latex_escapes():
    assert escape("[a]_\\ & 5% $x$ --é") == r"{[}a{]}\_\textbackslash{} \& 5\% \$x\$ -{}-é"


@pytest.mark.skipif(not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="no TeX")
def test_the_latex_compiles_and_prints_the_text(paper):
    every = [chr(code) for code in (*range(0x250), *range(0x2010, 0x2030), 0x1F989)]
    rows = [[char, TableNumber(-1.5, -2, 0)] for char in every]
    table = latex_table(ReportTable("all", "Characters", "", ["[a\n[b", "*"], rows), [])
    (paper / "all.tex").write_text(
        table.replace("\\end{table}", "\\end{table}\\clearpage"), "utf-8"
    )
    (paper / "test.tex").write_text(latex_document(["best", "scores-1", "all", "cka-1-figure"]))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "test.tex"]
    done = subprocess.run(command, cwd=paper, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    printed = subprocess.check_output(["pdftotext", "test.pdf", "-"], cwd=paper, text=True)
    assert "<script>alert(1)</script>" in printed and "\\input{x}" in printed
    assert "$a_b$" in printed and "Figure 1" in printed
    assert "(U+65E5)" in printed


def test_marks_reach_every_export(tiny_elmo, cli, tmp_path):
    sweep = ["--tasks=starter-tense", "--limit=30", "--layers=1,2", "--protocol=quick", "--out=run"]
    assert cli("sweep", "elmo", "--weights", tiny_elmo, *sweep)[0] == 0
    assert cli("report", "run", "--export", "paper")[0] == 0
    files = [f for f in (tmp_path / "paper").iterdir() if f.suffix in (".md", ".tex", ".txt")]
    assert len(files) >= 9
    previews = {tmp_path / "paper/tables.tex", tmp_path / "paper/figures.tex"}
    for file in {*files, tmp_path / "run/report.html"} - previews:
        text = " ".join(re.sub("<[^>]*>", " ", file.read_text(encoding="utf-8")).split())
        assert all(mark in text for mark in ("synthetic", "subsample", "unofficial weights")), file
    for figure in (tmp_path / "paper").glob("*.svg"):
        assert "subsample" not in figure.read_text(encoding="utf-8")
        assert "is marked synthetic and subsample" in figure.with_suffix(".txt").read_text("utf-8")
    figure = layerprobe.load_results("run").plot(width="column")
    text = " ".join([figure.axes[1].get_title(), *figure.get_supxlabel().split()])
    assert all(mark in text for mark in ("(synthetic,", "subsample", "unofficial weights"))
    gaps = pd.read_csv("paper/comparisons.csv")
    assert (gaps["data"][0], gaps["limit"][0]) == ("synthetic", 30)
