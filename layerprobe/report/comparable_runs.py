"""Groups the runs whose scores can be compared, and analyses each group's cells together."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from layerprobe.analysis.cells import ScoredCell, scored_cells
from layerprobe.analysis.choice import VariantChoice, choose_variant
from layerprobe.analysis.comparison import (
    MANY_VARIANTS,
    Comparison,
    Gap,
    compare,
    compare_with_chosen,
    compare_with_controls,
)
from layerprobe.analysis.heads import BEST_HEADS_NOTE, with_best_heads
from layerprobe.analysis.seeds import seed_metrics
from layerprobe.core.layer_spec import name_few_heads
from layerprobe.evaluation.protocol_table import FOR_OTHER_TASKS, FOR_SENTEVAL_TASKS
from layerprobe.report.phrases import layer_ranges, listed
from layerprobe.results.footnotes import footnotes, task_marks
from layerprobe.results.names import DisplayNames, class_names
from layerprobe.results.protocols import (
    SavedProtocol,
    protocol_phrase,
    protocol_summary,
    task_protocols,
)
from layerprobe.results.reading import Run
from layerprobe.results.warnings import SavedWarning, pointer_to_warnings, saved_warnings

GAP_COLUMNS = (
    *("encoder_a", "layers_a", "pooling_a", "encoder_b", "layers_b", "pooling_b"),
    *("metric", "gap", "ci_low", "ci_high", "p", "clear"),
)
_SCORE_LABELS = ["encoder", "layers", "pooling", "task", "metric"]


class EncoderComparison(NamedTuple):
    """The comparison of several encoders on one task, each at its chosen variant."""

    leader: ScoredCell
    """The variant with the highest test score."""
    gaps: dict[ScoredCell, Gap]
    """Its lead over each of the others."""
    on_dev: bool
    """Whether every encoder's variant was chosen on dev."""

    @property
    def has_winner(self) -> bool:
        """Whether the leader beats all others significantly, beats chance and is well trained."""
        is_sound = self.leader.beats_chance() and not self.leader.under_trained
        return is_sound and all(gap.significant for gap in self.gaps.values())


class ComparableRuns:
    """One run, or several that agree in protocols and data, analysed as one set of cells.

    A cell that several of the runs hold counts once. `group_comparable` forms such groups.
    `beside` are the runs in other parts of the same report, whose names must differ from these.
    """

    def __init__(self, runs: Sequence[Run], beside: Sequence[Run] = ()) -> None:
        self.members = runs
        self.names = DisplayNames([run.info for run in runs], [run.info for run in beside])
        self.protocols = {
            task: protocol for run in runs for task, protocol in task_protocols(run.info).items()
        }
        """Each task's protocol."""
        self.protocol = protocol_summary(self.protocols.values())
        unique: dict[tuple[str, ...], ScoredCell] = {}
        for cell in (cell for run in runs for cell in scored_cells(run)):
            key = cell.encoder, cell.layers, cell.pooling, cell.task
            unique[key] = unique[key].merged_with(cell) if key in unique else cell
        self.cells = list(unique.values())
        self.tasks: dict[str, dict[str, Any]] = {
            cell.task: cell.run.info["tasks"][cell.task] for cell in self.cells
        }
        self.protocol_phrase = protocol_phrase(self.tasks, self.protocols)
        self.marks = {task: mark for run in runs for task, mark in task_marks(run.table).items()}
        self.encoder_names = {
            cell.encoder: self.names.encoders[cell.encoder] for cell in self.cells
        }
        """The name to show for each encoder's label."""
        self.task_names = {task: self.names.tasks[task] for task in self.tasks}
        """The name to show for each task's label."""
        self.variants: dict[tuple[str, str], list[ScoredCell]] = {}
        """For each task and encoder, the cells among which one is chosen."""
        self._poolings: dict[str, set[str]] = defaultdict(set)
        order = list(self.tasks)
        for cell in sorted(self.cells, key=lambda cell: order.index(cell.task)):
            self.variants.setdefault((cell.task, cell.encoder), []).append(cell)
            self._poolings[cell.encoder] |= {cell.pooling} - {"none"}

    def class_name(self, task: str, label: object) -> str:
        """Return the name to show for a class of a task."""
        return class_names(task, self.tasks[task]).get(str(label), str(label))

    @cached_property
    def brief_cells(self) -> list[ScoredCell]:
        """The cells with only the best attention heads, for where there is no room for all."""
        return with_best_heads(self.cells)

    def brief_about(self, about: str) -> str:
        """Return a caption for a view of `brief_cells`, which says if heads are left out."""
        return about if len(self.brief_cells) == len(self.cells) else f"{about} {BEST_HEADS_NOTE}"

    @cached_property
    def choices(self) -> dict[tuple[str, str], VariantChoice]:
        """The chosen variant for each task and encoder that has a defined score."""
        return {
            key: found for key, cells in self.variants.items() if (found := choose_variant(cells))
        }

    @cached_property
    def control_gaps(self) -> dict[tuple[str, str], dict[str, Gap]]:
        """For each task and encoder, the chosen variant's test score minus each control's."""
        return {key: compare_with_controls(choice.best) for key, choice in self.choices.items()}

    @cached_property
    def encoder_comparisons(self) -> dict[str, EncoderComparison]:
        """The comparison of the encoders on each task that has scores of at least two."""
        comparisons = {}
        for task in self.tasks:
            choices = [choice for key, choice in self.choices.items() if key[0] == task]
            if len(choices) > 1:
                comparisons[task] = _compare_encoders(choices)
        return comparisons

    @cached_property
    def statuses(self) -> dict[ScoredCell, str]:
        """Each cell's status, 'chosen', 'tied', 'worse' or 'better', where the best is clear."""
        found = {}
        for choice in filter(has_clear_best, self.choices.values()):
            found[choice.best] = "chosen"
            found |= dict.fromkeys(choice.tied, "tied") | dict.fromkeys(choice.worse, "worse")
            found |= dict.fromkeys(choice.better, "better")
        return found

    @cached_property
    def notes(self) -> list[str]:
        """The footnotes that must go wherever these scores are shown."""
        notes = []
        for run in self.members:
            for note in footnotes(run.table, run.info, self.protocols, self.names):
                if len(self.members) > 1 and note.startswith(("Unfinished", "Failed")):
                    note = f"{run.path}: {note}"
                notes.append(note)
        if any("=unofficial-" in label for label in self.encoder_names):
            notes.append("unofficial weights: local files, not the authors' release.")
        if any(map(seed_metrics, self.cells)):
            notes.append("A score is the first seed's, unless it is called a mean over the seeds.")
        return list(dict.fromkeys(notes))

    @cached_property
    def warnings(self) -> list[SavedWarning]:
        """The warnings that were saved with the runs, with short names and without repeats."""
        found = (saved_warnings(run.info, self.names) for run in self.members)
        return list(dict.fromkeys(warning for of_run in found for warning in of_run))

    def warnings_of(self, task: str, encoder: str) -> list[str]:
        """Return the texts of the warnings that were saved under exactly this task and encoder."""
        return [
            warning.text
            for warning in self.warnings
            if (warning.task, warning.encoder) == (task, encoder)
        ]

    def paired_gaps(self, task: str) -> Iterator[tuple[object, ...]]:
        """Yield a row of `GAP_COLUMNS` for every pair of a task's variants, of all encoders."""
        cells = [cell for cell in self.cells if cell.task == task and is_defined(cell)]
        if len(cells) > 1:
            yield from _gap_rows(compare(cells), combinations(cells, 2))

    def exported_gaps(self, task: str) -> Iterator[tuple[object, ...]]:
        """Yield `paired_gaps`, or among many variants, the pairs with each encoder's chosen one."""
        choices = [choice for key, choice in self.choices.items() if key[0] == task]
        cells = [cell for choice in choices for cell in choice.comparison.cells]
        if len(cells) <= MANY_VARIANTS:
            return self.paired_gaps(task)
        chosen = [choice.best for choice in choices]
        pairs = [(a, b) for i, a in enumerate(chosen) for b in cells if b not in chosen[: i + 1]]
        if len(choices) == 1:
            return _gap_rows(choices[0].comparison, pairs)
        return _gap_rows(compare_with_chosen(cells, chosen), pairs)

    def task_name(self, task: str) -> str:
        """Return a task's short name with its mark, such as 'Tense (subsample)'."""
        return f"{self.task_names[task]} {self.marks[task]}".rstrip()

    def caption_notes(self, warnings_file: str) -> list[str]:
        """Return the footnotes that a figure or table needs when it is shown on its own."""
        notes = [f"Protocol {self.protocol['name']}."] if self.protocol["comparable"] else []
        return [*notes, *self.notes, *pointer_to_warnings(self.warnings, warnings_file)]

    def variant_names(self, *cells: ScoredCell) -> str:
        """Name some variants of one encoder: 'layer 6', or 'layers 1-4 and 7 (max pooling)'."""
        phrases = []
        for pooling in dict.fromkeys(cell.pooling for cell in cells):
            labels, heads = name_few_heads(cell.layers for cell in cells if cell.pooling == pooling)
            layers = [label for label in labels if is_layer(label)]
            others = [label for label in labels if not is_layer(label)]
            phrase = listed(layer_ranges(layers) + others) if labels else ""
            if layers:
                phrase = f"layer {phrase}" if len(layers) == 1 else f"layers {phrase}"
            if heads:
                phrase = f"{phrase}, and {heads}" if phrase else heads
            if len(self._poolings[cells[0].encoder]) > 1 and pooling != "none":
                phrase += f" ({pooling} pooling)"
            phrases.append(phrase)
        return listed(phrases)


def _gap_rows(
    comparison: Comparison, pairs: Iterable[tuple[ScoredCell, ScoredCell]]
) -> Iterator[tuple[object, ...]]:
    """Yield a row of `GAP_COLUMNS` for each pair."""
    for a, b in pairs:
        gap = comparison.gap(a, b)
        labels = a.encoder, a.layers, a.pooling, b.encoder, b.layers, b.pooling
        clear = bool(gap.significant) and not (a.under_trained or b.under_trained)
        yield *labels, a.metric, gap.value, gap.low, gap.high, gap.p, clear


def group_comparable(runs: Sequence[Run]) -> tuple[list[ComparableRuns], list[str]]:
    """Return the groups of comparable runs, and the reasons why any runs are kept apart.

    Each run joins the first group with all of whose runs it agrees.
    """
    groups: list[list[Run]] = []
    reasons = []
    for run in {run.path.resolve(): run for run in runs}.values():
        for group in groups:
            clashes = [(other, why) for other in group if (why := _differences(other, run))]
            if not clashes:
                group.append(run)
                break
            other, why = clashes[0]
            reason = DisplayNames([other.info, run.info]).in_message("; ".join(why))
            reasons.append(f"{other.path} and {run.path} are shown apart: {reason}.")
        else:
            groups.append([run])
    return [ComparableRuns(group, beside=runs) for group in groups], reasons


def _differences(first: Run, second: Run) -> list[str]:
    """Return a clause for each difference that keeps two runs from being compared."""
    a, b = first.info, second.info
    found = []
    if _protocols_clash(task_protocols(a), task_protocols(b)):
        names = dict.fromkeys(info["protocol"]["name"] for info in (a, b))
        how = " and ".join(names) if len(names) == 2 else f"in the settings of {next(iter(names))}"
        found.append(f"their protocols differ ({how})")
    tasks = [
        task
        for task, about in a["tasks"].items()
        if task in b["tasks"]
        and any(b["tasks"][task][key] != about[key] for key in ("hash", "limit", "metric"))
    ]
    if tasks:
        limits = {(a["tasks"][task]["limit"], b["tasks"][task]["limit"]) for task in tasks}
        remarks = [f" (--limit {x or 'none'} and {y or 'none'})" for x, y in limits if x != y]
        found.append(f"their data differ for {', '.join(tasks)}{min(remarks, default='')}")
    for label, in_a in a["encoders"].items():
        in_b = b["encoders"].get(label, in_a)
        seed_a, seed_b = in_a["options"]["seed"], in_b["options"]["seed"]
        if in_a["key"] != in_b["key"]:
            found.append(f"{label} has other weights, options or precision in each")
        elif seed_a != seed_b:
            found.append(f"{label} ran with different seeds ({seed_a} and {seed_b})")
    return found or _score_differences(first, second)


def _protocols_clash(a: Mapping[str, SavedProtocol], b: Mapping[str, SavedProtocol]) -> bool:
    """Return whether two runs' protocols, by task, could not have come from one sweep."""
    if any(a[task] != b[task] for task in a.keys() & b.keys()):
        return True
    protocols = [*a.values(), *b.values()]
    if {protocol["name"] for protocol in protocols} == {FOR_SENTEVAL_TASKS, FOR_OTHER_TASKS}:
        return False
    return any(protocol != protocols[0] for protocol in protocols)


def _score_differences(first: Run, second: Run) -> list[str]:
    """Return a clause about a score on which two runs disagree, if there is one.

    Another version or device can move a score, and then neither run may stand for both.
    """
    both = first.table.merge(second.table, on=_SCORE_LABELS).dropna(subset=["value_x", "value_y"])
    moved = both[(both["value_x"] - both["value_y"]).abs() > 1e-6]
    if moved.empty:
        return []
    encoder, layers, _, task, metric = moved[_SCORE_LABELS].iloc[0]
    return [f"they give different scores, such as {metric} for {encoder} at {layers} on {task}"]


def is_layer(label: str) -> bool:
    """Return whether a label is one layer's, and not a combination or the model's `output`."""
    return ":" not in label and label != "output"


def has_clear_best(choice: VariantChoice) -> bool:
    """Return whether the report may call the chosen variant the best."""
    return choice.on_dev and choice.stands_out


def is_defined(cell: ScoredCell) -> bool:
    """Return whether a cell's test score is a number."""
    return not math.isnan(cell.test.value)


def in_depth_order(labels: Sequence[str]) -> list[str]:
    """Sort layer labels: numbered layers, each after its sublayers; named ones; then the rest."""

    def sort_key(label: str) -> tuple[int, int, bool]:
        if numbered := re.fullmatch(r"(?P<depth>[0-9]+)(?P<sublayer>\..+)?", label):
            return 0, int(numbered["depth"]), not numbered["sublayer"]
        return 1 if is_layer(label) else 2, 0, False

    return sorted(dict.fromkeys(labels), key=sort_key)


def _compare_encoders(choices: Sequence[VariantChoice]) -> EncoderComparison:
    chosen = [choice.best for choice in choices]
    tested = chosen
    if any(not choice.on_dev or choice.held_out is not None for choice in choices):
        # A choice saw the test rows, so the correction covers all that it was made among.
        tested = [cell for choice in choices for cell in choice.comparison.cells]
    comparison, leader = compare(tested), max(chosen, key=lambda cell: cell.test.value)
    gaps = {cell: comparison.gap(leader, cell) for cell in chosen if cell is not leader}
    return EncoderComparison(leader, gaps, all(choice.on_dev for choice in choices))
