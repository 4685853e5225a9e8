"""pyproject.toml declares every package that the code imports, and requires no other."""

import ast
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOLDERS = ("layerprobe", "tests", "benchmarks")
# These scripts run in the oracles' own environments, which tests/parity/README.md describes.
ORACLE_SCRIPTS = ROOT / "tests/parity/regenerate"
# The modules whose name differs from that of the package that installs them.
PACKAGE_OF_MODULE = {
    "google.protobuf": "protobuf",
    "markdown_it": "markdown-it-py",
    "pytrec_eval": "pytrec-eval-terrier",
    "sklearn": "scikit-learn",
}


def package_of(module):
    for prefix, package in PACKAGE_OF_MODULE.items():
        if f"{module}.".startswith(f"{prefix}."):
            return package
    return canonicalize_name(module.partition(".")[0])


def imported_modules(path):
    """Yield the module of every absolute import statement, also of those inside functions."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module


def imported_packages(folder):
    """Return each third-party package that the folder imports, with a file that does."""
    packages = {}
    for path in sorted((ROOT / folder).rglob("*.py")):
        if path.is_relative_to(ORACLE_SCRIPTS):
            continue
        for module in imported_modules(path):
            top = module.partition(".")[0]
            if top not in sys.stdlib_module_names and top not in FOLDERS:
                packages[package_of(module)] = str(path.relative_to(ROOT))
    return packages


def declared_packages(requirements):
    """Return the packages that the requirements name, following `layerprobe[extra]`."""
    packages = set()
    for requirement in map(Requirement, requirements):
        if requirement.name == "layerprobe":
            for extra in requirement.extras:
                packages |= declared_packages(EXTRAS[extra])
        else:
            packages.add(canonicalize_name(requirement.name))
    return packages


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_imported_package_is_declared(folder):
    extras = set(EXTRAS) - {"bench", "dev"} if folder == "layerprobe" else {"dev"}
    declared = declared_packages([*PROJECT["dependencies"], f"layerprobe[{','.join(extras)}]"])
    imported = imported_packages(folder)
    undeclared = {package: path for package, path in imported.items() if package not in declared}
    assert not undeclared, "Add these to pyproject.toml, or their modules to PACKAGE_OF_MODULE."


def test_every_required_package_is_imported():
    unused = declared_packages(PROJECT["dependencies"]) - set(imported_packages("layerprobe"))
    assert not unused


def test_every_declared_package_is_pinned():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = declared_packages(line for line in lines if line and not line.startswith("#"))
    unpinned = declared_packages([*PROJECT["dependencies"], "layerprobe[dev]"]) - pinned
    assert not unpinned, "Add the versions that you tested with to constraints.txt."
