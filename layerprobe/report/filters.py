"""Says which encoders, tasks, poolings and layers each element of the page is about."""

from collections.abc import Mapping
from typing import NamedTuple

from layerprobe.analysis.cells import ScoredCell
from layerprobe.core.layer_spec import split_layer_number
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.tables import ReportTable


class Scope(NamedTuple):
    """The labels, as in results.csv, of what a row, column or figure shows.

    A filter keeps it if any label of that kind matches, or if it has none of that kind.
    """

    encoders: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    poolings: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()

    @classmethod
    def of(cls, *cells: ScoredCell) -> "Scope":
        """Return the scope of some cells."""
        labels = ((cell.encoder, cell.task, cell.pooling, cell.layers) for cell in cells)
        return cls(*(tuple(dict.fromkeys(kind)) for kind in zip(*labels, strict=True)))


class FilterChoices:
    """What the filters of one part of the page offer, and the tags that their script reads.

    Tags number the choices, so that a match is exact whatever characters a name has.
    """

    def __init__(self, runs: ComparableRuns) -> None:
        self.menus: dict[str, Mapping[str, str]] = {
            "encoder": runs.encoder_names,
            "task": runs.task_names,
            "pooling": {cell.pooling: cell.pooling for cell in runs.cells},
        }
        """For each menu, the name that it shows for each label."""
        depths = {_depth(cell.layers) for cell in runs.cells}
        self.depths = sorted(depth for depth in depths if depth is not None)
        self._tags = [
            {label: f"{kind[0]}{number}" for number, label in enumerate(names)}
            for kind, names in self.menus.items()
        ]
        self._choices = runs.choices
        self._encoders = {name: label for label, name in runs.encoder_names.items()}
        self._tasks = {
            name: task
            for task in runs.tasks
            for name in (runs.task_names[task], runs.task_name(task))
        }

    @property
    def has_choices(self) -> bool:
        """Whether any filter has more than one thing to choose from."""
        return any(len(choices) > 1 for choices in (*self.menus.values(), self.depths))

    def tags(self, scope: Scope) -> str:
        """Return tags such as 'e0 t3 p0 l12'. A layer without a number is 'l-1', in no range."""
        kinds = zip(self._tags, scope, strict=False)
        found = [tags[label] for tags, labels in kinds for label in labels if label in tags]
        found += [f"l{-1 if depth is None else depth}" for depth in map(_depth, scope.layers)]
        return " ".join(found)

    def named(self, encoder: str = "", task: str = "") -> Scope:
        """Return the scope of an encoder and a task, from the names that the page shows."""
        return Scope(
            _given(self._encoders.get(encoder, encoder)), _given(self._tasks.get(task, task))
        )

    def row_tags(self, table: ReportTable) -> list[str]:
        """Return the tags of each row of a table, from its Encoder, Task, Pooling and Layers.

        A Variant is the chosen one of the row's encoder and task.
        """
        found = []
        for row in table.rows:
            texts = {name: str(entry) for name, entry in zip(table.header, row, strict=True)}
            scope = self.named(texts.get("Encoder", ""), texts.get("Task", ""))
            pooling, layers = texts.get("Pooling", ""), texts.get("Layers", "")
            if "Variant" in texts:
                encoder = (*scope.encoders, *self._encoders.values())[0]  # unnamed if alone
                chosen = self._choices[scope.tasks[0], encoder].best
                pooling, layers = chosen.pooling, chosen.layers
            found.append(self.tags(scope._replace(poolings=_given(pooling), layers=_given(layers))))
        return found


def _given(label: str) -> tuple[str, ...]:
    return (label,) if label else ()


def _depth(layers: str) -> int | None:
    """Return 6 for '6', '6.attn' or '6.head2', and None for a combination or a named layer."""
    return split_layer_number(layers)[0]
