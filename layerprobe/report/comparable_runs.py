"""Cells that may stand side by side, and what the analysis concludes from them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from layerprobe.analysis.cells import ScoredCell, scored_cells
from layerprobe.analysis.choice import Choice, choose
from layerprobe.analysis.comparison import Gap, against_controls, compare
from layerprobe.report.phrases import listed, spans
from layerprobe.results.reading import Run
from layerprobe.results.summary import footnotes, task_marks
from layerprobe.results.warnings import SavedWarning, saved_warnings

GAP_COLUMNS = (
    *("encoder_a", "layers_a", "pooling_a", "encoder_b", "layers_b", "pooling_b"),
    *("metric", "gap", "ci_low", "ci_high", "p", "clear"),
)
_LONG_NAME = 24


class EncoderComparison(NamedTuple):
    """The encoders on one task, each with its chosen variant."""

    leader: ScoredCell
    """The best on test."""
    gaps: dict[ScoredCell, Gap]
    """Its lead over each of the others."""
    on_dev: bool

    @property
    def won(self) -> bool:
        """Whether the leader may be called the winner."""
        is_sound = self.leader.beats_chance() and not self.leader.under_trained
        return is_sound and all(gap.clear for gap in self.gaps.values())


class ComparableRuns:
    """One run, or several that share their protocol and data. See `merging.py`."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs, self.protocol = runs, runs[0].info["protocol"]
        unique: dict[tuple[str, ...], ScoredCell] = {}
        for cell in (cell for run in runs for cell in scored_cells(run)):
            key = cell.encoder, cell.layers, cell.pooling, cell.task
            unique[key] = unique[key].joined(cell) if key in unique else cell
        self.cells = list(unique.values())
        self.tasks: dict[str, dict[str, Any]] = {
            cell.task: cell.run.info["tasks"][cell.task] for cell in self.cells
        }
        self.marks = {task: mark for run in runs for task, mark in task_marks(run.table).items()}
        self.encoders = _short_names(list(dict.fromkeys(cell.encoder for cell in self.cells)))
        """Each label, and how it is shown."""
        self.groups: dict[tuple[str, str], list[ScoredCell]] = {}
        """By task and encoder: the variants among which one is chosen."""
        self._poolings: dict[str, set[str]] = defaultdict(set)
        order = list(self.tasks)
        for cell in sorted(self.cells, key=lambda cell: order.index(cell.task)):
            self.groups.setdefault((cell.task, cell.encoder), []).append(cell)
            self._poolings[cell.encoder] |= {cell.pooling} - {"none"}

    @cached_property
    def choices(self) -> dict[tuple[str, str], Choice]:
        """For those groups that have a defined score."""
        return {key: found for key, cells in self.groups.items() if (found := choose(cells))}

    @cached_property
    def control_gaps(self) -> dict[tuple[str, str], dict[str, Gap]]:
        """Each chosen variant minus its controls."""
        return {key: against_controls(choice.best) for key, choice in self.choices.items()}

    @cached_property
    def contests(self) -> dict[str, EncoderComparison]:
        """For each task that has scores of two encoders or more."""
        found = {}
        for task in self.tasks:
            choices = [choice for key, choice in self.choices.items() if key[0] == task]
            if len(choices) > 1:
                found[task] = _contest(choices)
        return found

    @cached_property
    def verdicts(self) -> dict[ScoredCell, str]:
        """'chosen', 'tied', 'worse' or 'better', wherever a variant chosen on dev stands out."""
        found = {}
        for choice in filter(is_named, self.choices.values()):
            found[choice.best] = "chosen"
            found |= dict.fromkeys(choice.tied, "tied") | dict.fromkeys(choice.worse, "worse")
            found |= dict.fromkeys(choice.better, "better")
        return found

    @cached_property
    def notes(self) -> list[str]:
        """What must go wherever these scores are shown."""
        notes = [
            f"{run.path}: {note}" if self.runs[1:] and note.startswith(("Unf", "Failed")) else note
            for run in self.runs
            for note in footnotes(run.table, run.info)
        ]
        if any("=unofficial-" in label for label in self.encoders):
            notes.append("unofficial weights: local files, not the authors' release.")
        return list(dict.fromkeys(notes))

    @cached_property
    def warnings(self) -> list[SavedWarning]:
        """Those that were saved with the runs, each once."""
        return list(dict.fromkeys(each for run in self.runs for each in saved_warnings(run.info)))

    def warnings_of(self, task: str, encoder: str) -> list[str]:
        """The texts of the warnings that were saved under just this task and encoder."""
        return [each.text for each in self.warnings if (each.task, each.encoder) == (task, encoder)]

    def paired_gaps(self, task: str) -> Iterator[tuple[object, ...]]:
        """Rows of `GAP_COLUMNS`: every pair of a task's variants, of all encoders, on test."""
        cells = [cell for cell in self.cells if cell.task == task and is_defined(cell)]
        if cells[1:]:
            comparison = compare(cells)
            for a, b in combinations(cells, 2):
                gap, names = (
                    comparison.gap(a, b),
                    (x for c in (a, b) for x in (c.encoder, c.layers, c.pooling)),
                )
                clear = bool(gap.clear) and not a.under_trained
                yield *names, a.metric, gap.value, gap.low, gap.high, gap.p, clear

    def task_name(self, task: str) -> str:
        return f"{task} {self.marks[task]}".rstrip()

    def name(self, *cells: ScoredCell) -> str:
        """'layer 6', or 'layers 1-4 and 7 (max pooling)', for variants of one encoder."""
        pieces = []
        for pooling in dict.fromkeys(cell.pooling for cell in cells):
            layers = [cell.layers for cell in cells if cell.pooling == pooling]
            single = [each for each in layers if is_layer(each)]
            names = spans(single) + [each for each in layers if not is_layer(each)]
            noun = ("", "layer ", "layers ")[min(len(single), 2)]
            told = len(self._poolings[cells[0].encoder]) > 1 and pooling != "none"
            pieces.append(noun + listed(names) + f" ({pooling} pooling)" * told)
        return listed(pieces)


def is_layer(label: str) -> bool:
    """Not a combination, nor the model's own sentence vector."""
    return ":" not in label and label != "output"


def is_named(choice: Choice) -> bool:
    """Whether the report may call the chosen variant the best."""
    return choice.on_dev and choice.stands_out


def is_defined(cell: ScoredCell) -> bool:
    return not math.isnan(cell.test.value)


def in_depth_order(labels: Sequence[str]) -> list[str]:
    """Numbered layers, each after its parts; then named ones; then the rest, as they came."""

    def place(label: str) -> tuple[int, int, bool]:
        number = re.fullmatch(r"([0-9]+)(\..+)?", label)
        return (0, int(number[1]), not number[2]) if number else (2 - is_layer(label), 0, False)

    return sorted(dict.fromkeys(labels), key=place)


def _contest(choices: Sequence[Choice]) -> EncoderComparison:
    entrants = [choice.best for choice in choices]
    # A choice that saw the test rows is paid for by correcting over all that it was made among.
    blind = all(choice.on_dev and choice.held_out is None for choice in choices)
    field = entrants if blind else [cell for each in choices for cell in each.comparison.cells]
    comparison, leader = compare(field), max(entrants, key=lambda cell: cell.test.value)
    gaps = {cell: comparison.gap(leader, cell) for cell in entrants if cell is not leader}
    return EncoderComparison(leader, gaps, all(choice.on_dev for choice in choices))


def _short_names(labels: Sequence[str]) -> dict[str, str]:
    """Long paths lose their folders, unless two encoders would then look alike."""
    short = {}
    for label in labels:
        name, at, options = label.partition("@")
        last = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
        short[label] = last + at + options if len(name) > _LONG_NAME else label
    return (
        short if len(set(short.values())) == len(short) else dict(zip(labels, labels, strict=True))
    )
