"""The help of every command, and the list of tasks."""

import re
import shlex

import pytest
import typer

from layerprobe.cli import app
from layerprobe.datasets.catalogue import catalogue
from layerprobe.evaluation.protocol_table import PROTOCOL_TABLE, ProtocolEntry
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.options import OPTIONS, flag_of


def commands(command, path=""):
    yield path.strip(), command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


COMMANDS = dict(commands(typer.main.get_command(app)))


def section(text, heading):
    return text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_h_gives_help_that_fits_the_terminal(name, cli, monkeypatch):
    for width in (80, 100):
        monkeypatch.setenv("COLUMNS", str(width))
        status, output, _ = cli(*name.split(), "-h")
        assert status == 0 and output.startswith(f"Usage: layerprobe {name}")
        assert max(map(len, output.splitlines())) <= width
        assert not re.search(r"\.\.\.$", section(output, "Commands"), re.MULTILINE)


def test_every_example_parses():
    for name, command in COMMANDS.items():
        lines = "\n".join(getattr(command, "examples", [])).replace("\\\n", "").splitlines()
        for words in filter(None, (shlex.split(line, comments=True) for line in lines)):
            start = ["layerprobe", *name.split()]
            assert words[: len(start)] == start
            command.make_context(name, words[len(start) :])


def test_sweep_lists_each_option_under_its_group(cli):
    output = cli("sweep", "--help")[1]
    for keyword, option in OPTIONS.items():
        assert f"  {flag_of(keyword)} " in section(output, option.group)
    for option in ("@text=", "@label=", "@name="):
        assert option in output.partition("\nExamples:\n")[2]


def test_sweep_advises_on_every_protocol_and_on_a_new_one(cli, monkeypatch):
    monkeypatch.setitem(PROTOCOL_TABLE, "new", ProtocolEntry("For a test."))
    listed = section(cli("sweep", "--help")[1], "Protocols")
    assert re.findall(r"^  (\S+)", listed, re.MULTILINE) == ["auto", *PROTOCOLS, "new"]
    assert listed.endswith("For a test.")


def test_tasks_says_what_each_tests_in_100_columns(cli):
    plain, licensed = cli("tasks")[1], cli("tasks", "--licences")[1]
    assert max(map(len, (plain + licensed).splitlines())) <= 100
    for task in catalogue().values():
        assert task.description in " ".join(plain.split())
        assert task.citation not in plain
        assert f"licence: {task.licence} citation: {task.citation}" in " ".join(licensed.split())


def test_a_long_name_and_many_classes_fit_100_columns(cli, tmp_path):
    name = "support-tickets-of-the-last-quarter.csv"
    lines = [f"message {row},the class numbered {row % 12}" for row in range(48)]
    (tmp_path / name).write_text("\n".join(["body,team", *lines]))
    output = cli("tasks", f"{name}@text=body@label=team")[1]
    assert max(map(len, output.splitlines())) <= 100
    assert f"{name}@label=team@text=body" in output
    assert " ".join(output.split()).count("' 4") == 12
