"""Helpers for the scripts that run an oracle under Python 3."""

import json
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

INPUTS = Path(__file__).parents[1] / "inputs"
EXPECTED = Path(__file__).parents[1] / "expected"


def read_vectors(path):
    """Return each word's vector from a file in GloVe's text format."""
    rows = [line.split(" ") for line in path.read_text("utf-8").splitlines()]
    return {word: np.array(values, np.float32) for word, *values in rows}


def save(name, cases):
    """Write expected/NAME.json, with one line for each case."""
    lines = [f"{json.dumps(case)}: {json.dumps(values)}" for case, values in cases.items()]
    (EXPECTED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def rounded(values):
    """Return an array as nested lists, with no more digits than float32 holds."""
    return np.round(np.asarray(values, np.float64), 7).tolist()


@contextmanager
def importable(source, edits):
    """Make a copy of a folder's Python files importable, with each edit's text replaced."""
    before = set(sys.modules)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("data"))
        for path in Path(folder).rglob("*.py"):
            code = path.read_text("utf-8")
            for old, new in edits.items():
                code = code.replace(old, new)
            path.write_text(code, "utf-8")
        sys.path.insert(0, folder)
        try:
            yield
        finally:
            sys.path.remove(folder)
            for name in set(sys.modules) - before:
                if folder in str(vars(sys.modules[name]).get("__file__")):
                    del sys.modules[name]
