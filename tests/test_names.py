"""Rules on names and docstrings, checked on the syntax trees of the whole package."""

import ast
from collections import defaultdict
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "layerprobe"
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}


def type_names(module):
    """Yield the names of a module's classes and type aliases, such as `Ints = NDArray[...]`."""
    for node in module.body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            name = node.targets[0].id.lstrip("_")
            is_type_variable = isinstance(node.value, ast.Call)
            if name[:1].isupper() and not name.isupper() and not is_type_variable:
                yield name


def test_no_type_name_has_two_meanings():
    places = defaultdict(list)
    for path, module in MODULES.items():
        for name in type_names(module):
            places[name.lstrip("_")].append(path)
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_modules_classes_and_public_functions_have_docstrings():
    missing = []
    for path, module in MODULES.items():
        if not ast.get_docstring(module):
            missing.append(path)
        for node in module.body:
            is_public_function = isinstance(node, ast.FunctionDef) and node.name[0] != "_"
            is_class = isinstance(node, ast.ClassDef)
            if (is_class or is_public_function) and not ast.get_docstring(node):
                missing.append(f"{path}: {node.name}")
    assert missing == []
