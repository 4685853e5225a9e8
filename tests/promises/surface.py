"""All that users may rely on. `python -m tests.promises.surface` records what is new."""

import inspect
import json
from dataclasses import fields
from pathlib import Path

import typer

import layerprobe
from layerprobe import senteval
from layerprobe.cli import app
from layerprobe.datasets.catalogue import catalogue
from layerprobe.encoders.registry import ENCODERS
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.extraction.public_store import Sentence
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.poolings import POOLINGS
from layerprobe.pooling.steps import STEPS
from layerprobe.results.folder import COLUMNS

SNAPSHOT = Path(__file__).with_name("surface.json")


def _parameters(name, function):
    yield name, "function"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self" and not each.name.startswith("_"):
            where = (
                f"position {place}" if each.kind < each.VAR_POSITIONAL else each.kind.description
            )
            default = "required" if each.default is each.empty else repr(each.default)
            yield f"{name}({each.name})", f"{where}, {default}"


def _python(module):
    for name in module.__all__:
        value, full = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.isfunction(value):
            yield from _parameters(full, value)
            continue
        yield full, type(value).__name__
        for method, function in vars(value).items() if inspect.isclass(value) else ():
            if inspect.isfunction(function) and (method == "__init__" or method[0] != "_"):
                yield from _parameters(f"{full}.{method}", function)


def _commands(name, command):
    yield name, "command"
    for place, each in enumerate(command.params):
        default = "required" if each.required else repr(each.default)
        for flag in each.opts:
            yield f"{name} {flag if flag.startswith('-') else f'argument {place}'}", default
    for own, child in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {own}", child)


def surface():
    """Each public thing, and what must stay true of it."""
    tasks = [n for task in catalogue().values() for n in (task.name, *task.aliases, *task.groups)]
    names = {"encoder": ENCODERS, "pooling": POOLINGS, "step": STEPS, "task": tasks}
    names |= {"protocol": PROTOCOLS, "control": CONTROLS}
    return {
        **dict(_python(layerprobe)),
        **dict(_python(senteval)),
        **dict(_python(senteval.utils)),
        **dict(_commands("$ layerprobe", typer.main.get_command(app))),
        **{f"setting {each.name}": repr(each.default) for each in fields(Settings)},
        **{f"Sentence.{name}": place for place, name in enumerate(Sentence._fields)},
        **{f"results.csv {name}": place for place, name in enumerate(COLUMNS)},
        **{f"{kind} {name}": "name" for kind, each in names.items() for name in each},
    }


if __name__ == "__main__":
    promised = json.loads(SNAPSHOT.read_text()) if SNAPSHOT.exists() else {}
    SNAPSHOT.write_text(json.dumps(surface() | promised, indent=0, sort_keys=True) + "\n")
