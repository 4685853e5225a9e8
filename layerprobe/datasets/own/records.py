"""The labelled rows of a table, each with the place that it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from layerprobe.core.console import notice
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.own.columns import USUAL, choose_columns
from layerprobe.datasets.own.delimited import MAX_CHARACTERS, Numbered
from layerprobe.datasets.own.splitting import SPLIT_NAMES
from layerprobe.datasets.own.tables import read_file, read_memory
from layerprobe.datasets.own.values import cell_text

OPTIONS = (*USUAL, "kind", "decimal", "delimiter", "quotes", "header", "sheet", "unlabelled")
_SPLITS = {name: split for split, names in SPLIT_NAMES.items() for name in names}
_SPLITS |= {"tr": "train", "va": "dev", "te": "test"}  # in a file name, these would be languages


@dataclass
class Records:
    """Columns of text, by role."""

    columns: dict[str, list[str]] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """What the table calls each."""
    source_rows: list[int] = field(default_factory=list)
    """Each example's place among the data rows, from 0."""
    _lines: list[tuple[str, int]] = field(default_factory=list)
    _seen: int = 0

    def place(self, index: int) -> str:
        """An example's file and line."""
        return "{} {}".format(*self._lines[index])

    def add(
        self, rows: Numbered, where: str, unit: str, split: str, options: Mapping[str, str]
    ) -> None:
        """Take one table's rows. `split` is 'all', or the one that the whole table belongs to."""
        header = rows[0][1] if rows else []
        chosen = choose_columns(header, options, where)
        if split != "all":
            chosen.pop("split", None)
        if self.names and set(chosen) != set(self.names):
            raise LayerprobeError(f"{where} has other columns than the task's first file. Mend it.")
        self.names = {role: str(header[column]).strip() for role, column in chosen.items()}
        columns = [self.columns.setdefault(role, []) for role in chosen]
        answer, prefix = (
            list(chosen).index("label" if "label" in chosen else "score"),
            f"{where}, {unit}",
        )
        skipped, sides = [], 1 + ("text2" in chosen)
        for number, row in rows[1:]:
            try:
                cells = [cell_text(row[i]) if i < len(row) else "" for i in chosen.values()]
                if len("".join(cells).encode()) > MAX_CHARACTERS < max(map(len, cells)):
                    raise ValueError(f"a cell is over the limit of {MAX_CHARACTERS:,} characters")
            except ValueError as error:
                problem = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
                raise LayerprobeError(f"{prefix} {number}: {problem}. Mend that row.") from error
            if cells[answer] and all(cells[:sides]):
                for column, cell in zip(columns, cells, strict=True):
                    column.append(cell)
                self._lines.append((prefix, number))
                self.source_rows.append(self._seen)
            elif any(cells):
                skipped.append((number, "text" if cells[answer] else list(chosen)[answer]))
            self._seen += any(cells)
        if skipped:
            others = f" ({len(skipped) - 1:,} more rows have gaps)" * (len(skipped) > 1)
            text = f"{prefix} {skipped[0][0]} has no {skipped[0][1]}{others}"
            if options.get("unlabelled") != "skip":
                raise LayerprobeError(
                    f"{text}. Fill it in, or leave such rows out with FILE@unlabelled=skip."
                )
            notice(f"{text}; leaving such rows out.")
        if "split" not in chosen:
            own = self.columns.setdefault("split", [])
            own += [split] * (len(self._lines) - len(own))

    def splits(self) -> list[str]:
        """'train', 'dev' or 'test' for each example, or 'all' if the table does not say."""
        names = self.columns["split"]
        if "split" not in self.names:
            return names
        for index, name in enumerate(names):
            if name.lower() not in _SPLITS:
                raise LayerprobeError(
                    f"{self.place(index)}: the split is '{name[:30]}'. Use train, dev or test, or "
                    "have a split made with FILE@split=none."
                )
        return [_SPLITS[name.lower()] for name in names]


def read_records(task: Task) -> Records:
    """From the task's files, or its table in memory."""
    for key in task.options:
        check_choice("table option", key, [*OPTIONS, "name", "format"])
    check_choice("unlabelled value", task.options.get("unlabelled", "stop"), ("stop", "skip"))
    records = Records()
    if task.table is not None:
        records.add(read_memory(task.table), task.name, "row", "all", task.options)
    for split, name in task.files.items():
        assert task.root is not None
        rows, unit = read_file(task.root / name, task.options)
        records.add(rows, str(task.root / name), unit, split, task.options)
    if not records.source_rows:
        raise LayerprobeError(f"{task.name} has a header but no labelled row. Add some.")
    return records
