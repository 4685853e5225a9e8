"""What reaches standard error: from a script, and from the command line at each verbosity."""

import subprocess
import sys
from pathlib import Path

import pytest

import layerprobe
from tests.support.models import generated_sentences

SWEEP = "sweep", "random-vectors", "--tasks", "leaky.tsv", "--protocol", "quick"
SCRIPT = """
import logging, sys, warnings
import layerprobe

def sweep(name, **keywords):
    print(f"<{name}>", file=sys.stderr, flush=True)
    options = {"tasks": "leaky.tsv", "protocol": "quick", "out": name, "cache": name + "-cache"}
    layerprobe.sweep("random-vectors", **options, **keywords)

sweep("default")
warnings.simplefilter("ignore", layerprobe.LayerprobeWarning)
sweep("silent", progress=False)
logging.basicConfig(format="%(name)s %(levelname)s %(message)s")
logging.getLogger("layerprobe").setLevel(logging.INFO)
sweep("logged", progress=False)
"""


@pytest.fixture(autouse=True)
def _leaky_table():
    """A table whose test rows are all in training too, which earns a warning."""
    rows = [f"{text}\t{'ab'[i % 2]}" for i, text in enumerate(generated_sentences(60))]
    lines = [f"{row}\t{split}" for split in ("train", "dev", "test") for row in rows]
    Path("leaky.tsv").write_text("\n".join(["text\tlabel\tsplit", *lines]))


def test_a_script_controls_messages_through_warnings_logging_and_progress():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stdout, done.stderr
    default, _, rest = done.stderr.partition("<silent>\n")
    silent, _, logged = rest.partition("<logged>\n")
    assert "LayerprobeWarning: 60 test example(s)" in default and "100%" in default
    assert "180 texts" not in default
    assert silent == ""
    assert "layerprobe INFO leaky.tsv: 180 texts" in logged and "100%" not in logged


def test_quiet_leaves_results_and_warnings(cli):
    _, usual_output, usual = cli(*SWEEP, "--cache", "first", "--out", "one")
    status, output, quiet = cli(*SWEEP, "--cache", "second", "--out", "two", "--quiet")
    assert status == 0 and output == usual_output
    assert quiet.splitlines() == [line for line in usual.splitlines() if "Warning: " in line] != []
    assert "Saved report.html" in usual and "100%" in usual


@pytest.mark.parametrize("arguments", [(*SWEEP, "--verbose"), ("-v", *SWEEP)])
def test_verbose_adds_details_before_or_after_the_command(cli, arguments):
    usual = cli(*SWEEP, "--cache", "first", "--out", "one")[2]
    verbose = cli(*arguments)[2]
    assert "Its store is" in verbose and "Its store is" not in usual


def test_every_warning_that_is_saved_with_a_run_is_a_python_warning_too(tiny_bert):
    with pytest.warns(layerprobe.LayerprobeWarning) as issued:
        results = layerprobe.sweep(
            tiny_bert, tasks="leaky.tsv", layers=1, protocol="quick", options={"max_length": 6}
        )
    saved = set(results.warnings)
    assert any("truncated" in text for text in saved)
    assert saved <= {str(warning.message) for warning in issued}


def test_progress_false_hides_the_bars_of_transformers_for_that_call_only(tiny_bert, capsys):
    layerprobe.extract(tiny_bert, ["Owls hunt."], progress=False)
    assert "Loading weights" not in capsys.readouterr().err
    layerprobe.extract(tiny_bert, ["Mice hide."])
    assert "Loading weights" in capsys.readouterr().err
