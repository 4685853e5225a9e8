"""Reads a table of queries and documents as a search task. All its documents are the corpus."""

from collections.abc import Mapping
from dataclasses import replace

from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.hashing import digest
from layerprobe.core.messages import logger, warn
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.columns import (
    NO_COLUMN,
    USUAL_NAMES,
    column_listing,
    columns_named,
    normalized_name,
)
from layerprobe.datasets.user.delimited import check_no_extra_cells
from layerprobe.datasets.user.judgements import (
    Judgement,
    SearchQuery,
    read_grade,
    search_examples,
    warn_of_rows,
)
from layerprobe.datasets.user.leaks import number_texts
from layerprobe.datasets.user.records import Records, read_tables, warn_of_trimming
from layerprobe.datasets.user.table import RawTable

_COLUMN_NAMES = {
    "query": ("query",),
    "document": ("document",),
    "score": ("score", "relevance", "relevant", "isrelevant", "grade", "label"),
    "split": USUAL_NAMES["split"],
    "group": USUAL_NAMES["group"],
}
"""The usual column names for each role. An option such as `@query=` overrides them."""
_FILE_OPTIONS = ("delimiter", "quotes", "header", "sheet")
_OPTIONS = (*_COLUMN_NAMES, *_FILE_OPTIONS, "kind", "dev", "whitespace")
_AS_RECORDS = {"query": "text", "document": "text2"}


def read_search_table(task: Task, seed: int) -> Examples:
    """Read a table in which each row judges a document for a query. Without a score, that is 1."""
    if task.arrays is not None:
        raise LayerprobeError(
            f"{task.name} is a search, which needs a model to encode queries and documents. "
            "Arrays have one vector for each row. Leave one of the two out."
        )
    records = _read(task)
    queries, documents = records.sides
    if "" in documents:
        raise LayerprobeError(
            f"{records.place(documents.index(''))} has no document ({documents.count(''):,} "
            "row(s) in all). Fill it in, or remove the row."
        )
    # An id that follows from the text breaks ties alike in any order of the rows.
    ids = {text: digest(text) for text in dict.fromkeys(documents)}
    warn_of_rows(
        [records.place(row) for row, query in enumerate(queries) if not query],
        f"row(s) of {task.name} have no query, and only add their document to the corpus",
    )
    _warn_of_lookalikes(task, records, queries, "query(s)")
    _warn_of_lookalikes(task, records, documents, "document(s)")
    records.keep(list(map(bool, queries)))
    if not records.source_rows:
        raise LayerprobeError(f"{task.name} has a header but no row with a query. Add some.")
    first_rows: dict[str, int] = {}
    judgements, cells = [], records.columns
    for row, split in enumerate(records.splits()):
        place = records.place(row)
        query = first_rows.setdefault(cells["text"][row], records.source_rows[row])
        grade = read_grade(cells["score"][row], place) if "score" in cells else 1
        group = cells["group"][row] if "group" in cells else ""
        judgements.append(
            Judgement(str(query), ids[cells["text2"][row]], grade, split, place, group)
        )
    by_id = {str(row): SearchQuery(text, row) for text, row in first_rows.items()}
    corpus = {name: text for text, name in ids.items()}
    examples = search_examples(task, by_id, corpus, judgements, seed)
    return replace(examples, unused_columns=tuple(records.unused))


def _warn_of_lookalikes(task: Task, records: Records, texts: list[str], noun: str) -> None:
    """Warn of texts that are probably meant to be one, since each has only its own judgements."""
    spellings: dict[int, str] = {}
    places: dict[str, str] = {}
    for row, number in enumerate(number_texts(texts).tolist()):
        if spellings.setdefault(number, texts[row]) != texts[row]:
            places.setdefault(texts[row], records.place(row))
    warn_of_rows(
        list(places.values()),
        f"{noun} of {task.name} differ from an earlier one only in case or spacing, but do not "
        "share its judgements",
    )


def _read(task: Task) -> Records:
    """Read the task's tables. Their `text` is the query, and their `text2` the document."""
    options, records, names = task.options, Records(), dict[str, str]()
    for key in options:
        check_choice("search table option", key, _OPTIONS)
    check_choice("whitespace value", options.get("whitespace", "keep"), ("keep", "trim"))
    # A header is the row that names a text and a label, so those are what these two are called.
    for_header = {
        "text": options.get("query", "query"),
        "label": options.get("document", "document"),
    }
    for_header |= {key: options[key] for key in _FILE_OPTIONS if key in options}
    for split, table in read_tables(replace(task, options=for_header), with_numbers=True):
        columns = _choose_columns(table, options)
        if split != "all":
            columns.pop("split", None)
        if names and names.keys() != columns.keys():
            raise LayerprobeError(
                f"{table.where} has other columns than the task's first file. Mend it."
            )
        names = {role: str(table.header[column]).strip() for role, column in columns.items()}
        for number, row in table.rows:
            check_no_extra_cells(table.place(number), row, table.header, table.delimiter)
        records.names = {_AS_RECORDS.get(role, role): name for role, name in names.items()}
        records.note_unused(table, columns.values(), table.long_text_columns())
        chosen = dict(zip(records.names, columns.values(), strict=True))
        records.add_rows(table, chosen, split, options)
    warn_of_trimming(task, records)
    found = ", ".join(f"{role} from '{name}'" for role, name in names.items())
    logger.info(f"{task.name}: {found}{'' if 'score' in names else '; every row is relevant'}.")
    if ignored := [f"'{name}'" for name, is_long in records.unused.items() if is_long]:
        warn(
            f"{task.name} has long text in unused column(s) {', '.join(ignored)}. To add a text "
            "to the corpus, give it a row of its own, with the score 0."
        )
    return records


def _choose_columns(table: RawTable, options: Mapping[str, str]) -> dict[str, int]:
    """Return the column of each role that the table has, with query and document first."""
    given = {role: normalized_name(options[role]) for role in _COLUMN_NAMES if role in options}
    chosen = {}
    for role, usual in _COLUMN_NAMES.items():
        if given.get(role) == NO_COLUMN and role not in _AS_RECORDS:
            continue
        taken = [name for other, name in given.items() if other != "group"]
        wanted = [given[role]] if role in given else [name for name in usual if name not in taken]
        columns = columns_named(table.header, wanted)
        if len(columns) > 1:
            both = " and ".join(f"'{table.header[column]}'" for column in columns)
            raise LayerprobeError(
                f"{table.where}: columns {both} could each be the {role}. Rename one, or choose "
                f"with FILE@{role}=COLUMN."
            )
        if columns:
            chosen[role] = columns[0]
        elif role in given or role in _AS_RECORDS:
            raise LayerprobeError(
                f"{table.where} has no column '{options.get(role, role)}'. "
                f"{column_listing(table.header)} Choose with FILE@{role}=COLUMN. Without a header, "
                "add @header=none and count the columns from 1."
            )
    return chosen
