import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

import layerprobe
from layerprobe.encoders.registry import ENCODERS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_tutorial_runs(cli, tiny_bert):
    Path("examples").symlink_to(ROOT / "examples")
    commands = blocks("docs/tutorial.md", "sh").replace("--layers 6", "--layers 3")
    for command in commands.splitlines():
        words = [tiny_bert if "MiniLM" in each else each for each in shlex.split(command)[1:]]
        status, output, errors = cli(
            *words, *["--limit", 80, "--layers", "0,3"] * ("sweep" in words)
        )
        assert status == 0 and (output or "predict" in words), errors
    scope = {}
    exec(blocks("docs/tutorial.md", "python"), scope)
    assert scope["results"].scores().shape == (4, 4) and Path("paper/best.tex").is_file()


@pytest.mark.parametrize(
    "page", ["docs/how-to/add-an-encoder.md", "tests/promises/add-an-encoder-0.1.0.md"]
)
def test_the_encoder_of_the_how_to_works(page, cli, monkeypatch):
    module = ModuleType("vowels")
    exec(blocks(page, "python"), vars(module))
    monkeypatch.setitem(sys.modules, "layerprobe.encoders.vowels", module)
    monkeypatch.setitem(ENCODERS, "vowels", "vowels:Vowels")
    vectors = layerprobe.extract("vowels", ["banana oboe", ""]).pool(0, "max")
    assert vectors.tolist() == [[3, 1, 0, 2, 0], [0] * 5]
    assert cli("check", "vowels")[0] == 0
