"""No file outside a registry tests the name of a probe, a task kind or a control."""

import ast
import re
from pathlib import Path

import pytest

import layerprobe
from layerprobe.datasets.catalogue import DATA_RULES, KINDS_OF_FORMAT, catalogue
from layerprobe.evaluation.controls import all_controls
from layerprobe.evaluation.kinds import TASK_KINDS
from layerprobe.metrics.registry import METRICS
from layerprobe.probes.registry import PROBES

PACKAGE = Path(layerprobe.__file__).parent
REGISTRIES = {
    "probes/registry.py",
    "evaluation/kinds.py",
    "evaluation/controls.py",
    "datasets/catalogue.py",  # what each kind requires of its data
    "datasets/loading.py",  # the reader of each format
}
NAMES = {*PROBES, *TASK_KINDS, *all_controls()}
HOLDS_A_NAME = re.compile(r"(^|_)(scheme|probe|control|role)s?$")
# These names also mean other things, such as a column, a file format, a library or a metric.
AMBIGUOUS = {"split", "words", "snli", "sts", "torch", "random", "selectivity", "baseline"}
AMBIGUOUS |= {"distance", "depth"}
AMBIGUOUS |= {"retrieval"}  # as in FILE@kind=retrieval, whose kind is called search


def strings_in(node, constants):
    """The strings that an expression is or lists. Of a dict, only the keys count."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return {node.value}
    if isinstance(node, ast.Name):
        return constants.get(node.id, set())
    if isinstance(node, ast.Starred | ast.MatchValue):
        return strings_in(node.value, constants)
    parts = (
        getattr(node, "elts", None) or getattr(node, "keys", None) or getattr(node, "patterns", [])
    )
    return {text for part in parts for text in strings_in(part, constants)}


def what_it_reads(node):
    """The attribute, variable or dict key that an expression reads."""
    if isinstance(node, ast.Subscript):
        return str(getattr(node.slice, "value", ""))
    return getattr(node, "attr", None) or getattr(node, "id", "")


def comparisons(tree):
    """The sides of each comparison, match, prefix test and table lookup."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            yield [node.left, *node.comparators]
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
            yield [node.left, node.right]
        elif isinstance(node, ast.Match):
            yield [node.subject, *(case.pattern for case in node.cases)]
        elif isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Constant):
            yield [node.value, node.slice]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
            is_lookup = node.func.attr == "get" and not isinstance(node.args[0], ast.Constant)
            if is_lookup or node.func.attr in ("startswith", "endswith"):
                yield [node.func.value, node.args[0]]


def name_tests(source):
    """The numbers of the lines that compare something with a registry's name."""
    tree, constants = ast.parse(source), {}
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            constants[what_it_reads(target)] = strings_in(node.value, constants)
    lines = []
    for sides in comparisons(tree):
        strings = set().union(*(strings_in(side, constants) for side in sides))
        reads = [what_it_reads(side) for side in sides]
        # A table's columns have roles too, and one of them is called split.
        suspects = NAMES - {"split"} if "role" in reads else NAMES
        is_about_a_name = any(map(HOLDS_A_NAME.search, reads))
        if strings & (suspects if is_about_a_name else NAMES - AMBIGUOUS):
            lines.append(sides[0].lineno)
    return lines


def test_no_file_outside_a_registry_tests_a_name():
    sources = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    assert sources.keys() >= REGISTRIES
    found = [
        f"{name}:{line}"
        for name, path in sources.items()
        if name not in REGISTRIES
        for line in name_tests(path.read_text("utf-8"))
    ]
    assert not found, "Add a field to the record, and read that"


@pytest.mark.parametrize(
    "source",
    [
        'task.scheme == "split"',
        'protocol.probe != "torch"',
        'cell["role"] in ("seed", "random")',
        'name == "majority"',
        'names & {"mdl"}',
        '_UNSEEDED = ("snli", "sts")\ntask.scheme in _UNSEEDED',
        'task.scheme.startswith("regression")',
        '{"sts": 1}.get(task.scheme, 0)',
        '_ROWS = {"depth": 20}\n_ROWS[scheme]',
        'match task.scheme:\n    case "words" | "sts": pass',
    ],
)
def test_each_way_to_test_a_name_is_found(source):
    assert name_tests(source)


def test_all_that_tasks_name_is_registered():
    named = {task.scheme for task in catalogue().values()}.union(
        DATA_RULES, *KINDS_OF_FORMAT.values()
    )
    assert named <= TASK_KINDS.keys()
    main = {task.metric for task in catalogue().values()}
    assert main.union(*(rules.main_metrics for rules in DATA_RULES.values())) <= METRICS.keys()
