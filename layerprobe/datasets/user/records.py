"""Collecting a task's tables into one column of text per role, with each row's file and line."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

from layerprobe.core.conversations import Conversation
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import warn
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.user.array_labels import ROW_COLUMN, read_array_labels
from layerprobe.datasets.user.chats import as_plain_texts
from layerprobe.datasets.user.columns import (
    NO_COLUMN,
    STRUCTURED_ROLES,
    TEXT_ROLES,
    USUAL_NAMES,
    choose_columns,
    column_listing,
    contrast_columns,
    label_columns,
)
from layerprobe.datasets.user.contrast import one_text_per_row
from layerprobe.datasets.user.delimited import MAX_CHARACTERS, check_extra_cells
from layerprobe.datasets.user.folders import tables_by_split
from layerprobe.datasets.user.label_lists import with_lists_as_text
from layerprobe.datasets.user.memory import read_memory
from layerprobe.datasets.user.spans import NO_SPAN_COLUMN, RowSpans, read_spans, span_columns
from layerprobe.datasets.user.splitting import split_named
from layerprobe.datasets.user.table import RawTable
from layerprobe.datasets.user.table_files import read_table_file
from layerprobe.datasets.user.values import cell_text, trimmed

OPTIONS = (
    *USUAL_NAMES,
    *STRUCTURED_ROLES,
    *("contrast", "kind", "decimal", "delimiter", "quotes", "header", "sheet"),
    *("unlabelled", "whitespace", "folds", "positive", "separator"),
)


@dataclass
class Records:
    """The rows of one table, or of several that have the same roles. A missing cell is empty."""

    columns: dict[str, list[str]] = field(default_factory=dict)
    """The cells by role. There is always a 'split', which is 'all' where the tables have none."""
    names: dict[str, str] = field(default_factory=dict)
    """The table's name for each role's column."""
    unused: dict[str, bool] = field(default_factory=dict)
    """The other columns' names, and whether each holds long text."""
    source_rows: list[int] = field(default_factory=list)
    """Each row's index among all that were read."""
    trimmed: list[int] = field(default_factory=list)
    """The row of each text that lost whitespace at an end."""
    keeps_empty_rows: bool = False
    """Whether empty rows count, as they must where each row stands for a row of some arrays."""
    label_lists: bool = False
    """Whether a label may be a list, which is then kept as JSON."""
    conversations: list[Conversation] = field(default_factory=list)
    """Each row's conversation, in a table of those. The text column then has its plain text."""
    spans: list[RowSpans] = field(default_factory=list)
    """Each row's spans, if any of the tables has a span column."""
    _places: list[tuple[str, int]] = field(default_factory=list)

    @property
    def answers(self) -> list[str]:
        """Return the cells of the label column, or else of the score column."""
        return self.columns["label" if "label" in self.columns else "score"]

    @property
    def sides(self) -> list[list[str]]:
        """Return the columns of text: one, or two for pairs."""
        return [self.columns[role] for role in TEXT_ROLES if role in self.columns]

    @property
    def has_text(self) -> bool:
        """Return whether the texts are the table's own, and not the names of an array's rows."""
        return self.names["text"] != ROW_COLUMN

    def place(self, index: int) -> str:
        """Return a row's file and line, for a message."""
        prefix, number = self._places[index]
        return f"{prefix} {number}"

    def add(self, table: RawTable, split: str, options: Mapping[str, str]) -> None:
        """Append a table's rows. `split` is 'all', or the one that the whole table belongs to."""
        table, options, conversations = as_plain_texts(table, options)
        of_spans: dict[str, int] = {}
        if contrast := one_text_per_row(table, options):
            table, chosen, names = contrast
            long_text = table.long_text_columns()
        else:
            long_text = table.long_text_columns()
            of_spans = span_columns(table, options)
            texts = [column for column in long_text if column not in of_spans.values()]
            chosen = choose_columns(table.header, texts or long_text, options, table.where)
            if chosen["text"] in of_spans.values():  # it is the only column of long text
                of_spans = {}
            names = {role: str(table.header[column]).strip() for role, column in chosen.items()}
            if "label" in chosen:
                table = with_lists_as_text(table, chosen["label"], allowed=self.label_lists)
            check_extra_cells(table, chosen)
        if split != "all" and "split" in chosen:
            del chosen["split"], names["split"]
        if self.names and set(chosen) != set(self.names):
            raise LayerprobeError(
                f"{table.where} has other columns than the task's first file. Mend it."
            )
        self.names = names
        self.note_unused(table, [*chosen.values(), *of_spans.values()], long_text)
        earlier_rows = len(self.source_rows)
        self.add_rows(table, chosen, split, options)
        added = [number for _, number in self._places[earlier_rows:]]
        if conversations:
            self.conversations += [conversations[number] for number in added]
        if len(self.conversations) not in (0, len(self.source_rows)):
            raise LayerprobeError(
                f"Of {table.where} and the task's first file, only one has conversations. Mend it."
            )
        if of_spans or self.spans:
            spans = read_spans(table, of_spans, chosen, _trims(table, options))
            self.spans += [NO_SPAN_COLUMN] * (earlier_rows - len(self.spans))  # of earlier files
            self.spans += [spans[number] for number in added]

    def note_unused(self, table: RawTable, used: Collection[int], long_text: Sequence[int]) -> None:
        """Add to `unused` the table's named columns that are not among `used`."""
        for column, name in enumerate(table.header):
            if column not in used and name is not None and str(name).strip():
                self.unused.setdefault(str(name).strip(), column in long_text)

    def add_rows(
        self, table: RawTable, chosen: Mapping[str, int], split: str, options: Mapping[str, str]
    ) -> None:
        """Append the cells in the `chosen` columns of each row that is not empty.

        The rows get `split`, unless that is one of the columns.
        """
        trim = _trims(table, options)
        columns = [self.columns.setdefault(role, []) for role in chosen]
        prefix = f"{table.where}, {table.unit}"
        sides = range(len(chosen.keys() & TEXT_ROLES))  # the texts come first
        for number, row in table.rows:
            try:
                given = [cell_text(row[i]) if i < len(row) else "" for i in chosen.values()]
                # Encoding fails on a lone surrogate, which no tokeniser accepts.
                size = len("".join(given).encode())
                if size > MAX_CHARACTERS and max(map(len, given)) > MAX_CHARACTERS:
                    raise ValueError(f"a cell is over the limit of {MAX_CHARACTERS:,} characters")
            except ValueError as error:
                problem = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
                raise LayerprobeError(f"{prefix} {number}: {problem}. Mend that row.") from error
            cells = list(map(trimmed, given))
            if not any(cells) and not self.keeps_empty_rows:
                continue
            for side in sides:
                if cells[side] and not trim:
                    cells[side] = given[side]
                elif cells[side] and given[side] != given[side].strip():
                    self.trimmed.append(len(self.source_rows))
            for column, cell in zip(columns, cells, strict=True):
                column.append(cell)
            self._places.append((prefix, number))
            self.source_rows.append(len(self.source_rows))
        if "split" not in chosen:
            splits = self.columns.setdefault("split", [])
            splits += [split] * (len(self.source_rows) - len(splits))

    def keep(self, wanted: Sequence[bool]) -> None:
        """Drop the rows for which `wanted` is false."""
        self.columns = {role: [*compress(cells, wanted)] for role, cells in self.columns.items()}
        self.source_rows = [*compress(self.source_rows, wanted)]
        self.conversations = [*compress(self.conversations, wanted)]
        self.spans = [*compress(self.spans, wanted)]
        self._places = [*compress(self._places, wanted)]

    def splits(self) -> list[str]:
        """Return 'train', 'dev' or 'test' for each row, or 'all' if the table does not say."""
        names = self.columns["split"]
        if "split" not in self.names:
            return names
        splits = {name: split_named(name) for name in dict.fromkeys(names)}
        for name, split in splits.items():
            if not split:
                raise LayerprobeError(
                    f"{self.place(names.index(name))}: the split is '{name[:30]}'. Use train, dev "
                    "or test, or have a split made with FILE@split=none."
                )
        return [splits[name] for name in names]


def _trims(table: RawTable, options: Mapping[str, str]) -> bool:
    """Return whether the table's texts lose the whitespace at their ends."""
    return options.get("whitespace", "trim" if table.trim_texts else "keep") == "trim"


def read_records(task: Task, *, label_lists: bool = False) -> Records:
    """Read the task's files, or its table in memory. Rows without a label are still there."""
    options = task.options
    records = Records(label_lists=label_lists)
    for key in options:
        check_choice("table option", key, [*OPTIONS, "name", "format"])
    check_choice("whitespace value", options.get("whitespace", "keep"), ("keep", "trim"))
    tables = read_tables(task)
    if task.arrays is not None:
        labels, options = read_array_labels(task, task.arrays)
        tables, records.keeps_empty_rows = iter([("all", labels)]), True
    for split, table in tables:
        header = table.header
        is_labelled = label_columns(header, options) or contrast_columns(header, options)
        if split == "test" and records.names and not is_labelled:
            warn(
                f"{table.where} has no label column, so this test file is set aside. "
                f"{column_listing(table.header)}"
            )
        else:
            records.add(table, split, options)
    warn_of_trimming(task, records)
    ignored = [f"'{name}'" for name, is_long in records.unused.items() if is_long]
    if ignored and options.get("text2") != NO_COLUMN:
        warn(
            f"{task.name} has long text in unused column(s) {', '.join(ignored)}. For pairs, "
            "write FILE@text=COLUMN@text2=COLUMN; for single texts, FILE@text2=none."
        )
    return records


def warn_of_trimming(task: Task, records: Records) -> None:
    """Warn of texts that lost whitespace at their ends, unless the user asked for that."""
    if records.trimmed and "whitespace" not in task.options:
        warn(
            f"{len(records.trimmed):,} text(s) of {task.name} were trimmed of whitespace at their "
            f"ends, which can change a first or last token. First: "
            f"{records.place(records.trimmed[0])}. FILE@whitespace=keep keeps it."
        )


def read_tables(task: Task, *, with_numbers: bool = False) -> Iterator[tuple[str, RawTable]]:
    """Yield each of the task's tables with its split, one at a time, as `read_table_file` does."""
    if task.table is not None:
        yield from read_memory(task.table, task.name)
    for role, name in task.files.items():
        assert task.root is not None
        for split, paths in tables_by_split(task.root / name).items():
            for path in paths:
                table = read_table_file(path, task.options, with_numbers=with_numbers)
                yield split if role == "all" else role, table
