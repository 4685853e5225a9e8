"""Reads a folder in BEIR's layout as a search task: `corpus`, `queries` and `qrels/`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from layerprobe.core import compressed
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import logger, warn
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.columns import column_listing, columns_named
from layerprobe.datasets.user.delimited import check_no_extra_cells
from layerprobe.datasets.user.dev_split import split_roles
from layerprobe.datasets.user.judgements import (
    Judgement,
    SearchQuery,
    read_grade,
    search_examples,
    warn_of_rows,
)
from layerprobe.datasets.user.row_streams import open_rows
from layerprobe.datasets.user.splitting import SPLIT_NAMES
from layerprobe.datasets.user.values import cell_text

_OPTIONS = ("dev", "same_id", "kind", "quotes")
_TEXT_COLUMNS = {"_id": ("id",), "text": ("text",), "title": ("title",)}
_JUDGEMENT_COLUMNS = {
    "query-id": ("queryid", "qid"),
    "corpus-id": ("corpusid", "docid", "documentid"),
    "score": ("score", "relevance"),
}
"""BEIR's name for each column, with the names that are taken for it, once normalised."""
_OPTIONAL = "title"


def read_beir_task(task: Task, seed: int) -> Examples:
    """Read the folder's documents, its queries, and the judgements of its dev and test queries."""
    for key in task.options:
        check_choice("search folder option", key, _OPTIONS)
    check_choice("kind for a search folder", task.options.get("kind", "retrieval"), ["retrieval"])
    same_id = task.options.get("same_id", "keep")
    check_choice("same_id value", same_id, ("keep", "skip"))
    if task.root is None or "all" not in task.files:
        raise LayerprobeError(f'{task.name} must name its folder, as all = "FOLDER" in [files].')
    folder = task.root / task.files["all"]
    corpus_file, query_file = (_needed_file(folder, name) for name in ("corpus", "queries"))
    qrels = _judgement_files(folder)
    judgements = [
        judgement
        for split in split_roles(set(qrels))
        for judgement in _read_judgements(task, qrels[split], split)
    ]
    texts = _read_texts(task, query_file, "query(s)")
    queries = {name: SearchQuery(text, row) for row, (name, text) in enumerate(texts.items())}
    if unjudged := len(queries.keys() - {judgement.query for judgement in judgements}):
        logger.info(f"{query_file}: {unjudged:,} query(s) have no dev or test judgement.")
    documents = _read_texts(task, corpus_file, "document(s)")
    examples = search_examples(task, queries, documents, judgements, seed)
    assert examples.documents is not None
    if "same_id" not in task.options:
        _warn_of_own_documents(task, examples.documents.query_ids, texts, documents)
    return replace(examples, documents=replace(examples.documents, skips_same_id=same_id == "skip"))


def _file_named(folder: Path, names: Sequence[str]) -> Path | None:
    """Return the one file whose name, up to its first dot, is among `names`."""
    files = sorted(path for path in folder.glob("*") if path.name.split(".")[0].lower() in names)
    files = [path for path in files if path.is_file()]
    # An unpacked file may lie beside its archive.
    files = [
        f for f in files if f.suffix not in compressed.SUFFIXES or folder / f.stem not in files
    ]
    if len(files) > 1:
        raise LayerprobeError(
            f"{folder} has both {files[0].name} and {files[1].name}. Move one of them away."
        )
    return files[0] if files else None


def _needed_file(folder: Path, name: str) -> Path:
    if (path := _file_named(folder, [name])) is None:
        raise LayerprobeError(
            f"{folder} has no {name}.jsonl. A folder for search needs corpus.jsonl, queries.jsonl "
            "and qrels/test.tsv, which may be gzipped."
        )
    return path


def _judgement_files(folder: Path) -> dict[str, Path]:
    """Return the file in `qrels/` of each split that has one."""
    found = {split: _file_named(folder / "qrels", names) for split, names in SPLIT_NAMES.items()}
    files = {split: path for split, path in found.items() if path}
    if not files:
        raise LayerprobeError(
            f"{folder} has no qrels/test.tsv, nor one for dev or train. Write the judgements "
            "there, under the header query-id, corpus-id and score."
        )
    return files


def _rows(
    task: Task, path: Path, columns: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, list[str]]]:
    """Yield the place of each filled row of a file, and its cells in these columns."""

    def is_header(row: Sequence[object]) -> bool:
        return all(columns_named(row, columns[name]) for name in columns if name != _OPTIONAL)

    options = {"format": "records", "quotes": task.options.get("quotes", "auto")}
    stream = open_rows(path, options, is_header)
    found = {name: columns_named(stream.header, names) for name, names in columns.items()}
    for name, candidates in found.items():
        # A record may have `id` beside `_id`.
        found[name] = [i for i in candidates if stream.header[i] == name] or candidates
        if len(found[name]) > 1 or (not found[name] and name != _OPTIONAL):
            raise LayerprobeError(
                f"{path} must have one column or field called {name}. "
                f"{column_listing(stream.header)} Rename it, or add a header."
            )
    is_empty = True
    for number, row in stream.rows():
        place = f"{path}, {stream.unit} {number}"
        check_no_extra_cells(place, row, stream.header, stream.delimiter)
        try:
            cells = [cell_text(row[i[0]]) if i and i[0] < len(row) else "" for i in found.values()]
            "".join(cells).encode()  # fails on a lone surrogate, which no tokeniser accepts
        except ValueError as error:
            problem = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
            raise LayerprobeError(f"{place}: {problem}. Mend that row.") from error
        if not stream.delimiter or any(map(str.strip, cells)):
            is_empty = False
            yield place, cells
    if is_empty:
        raise LayerprobeError(f"{path} has a header but no row. Add some, or remove the file.")


def _read_texts(task: Task, path: Path, noun: str) -> dict[str, str]:
    """Return the queries or documents by id. Each is its title, a space and its text, stripped."""
    texts: dict[str, str] = {}
    empty = []
    for place, (given, text, title) in _rows(task, path, _TEXT_COLUMNS):
        if not (name := given.strip()):
            raise LayerprobeError(f"{place} has no _id. Give it one.")
        if name in texts:
            rows = _rows(task, path, _TEXT_COLUMNS)
            earlier = next(where for where, cells in rows if cells[0].strip() == name)
            raise LayerprobeError(
                f"{place} repeats the id '{name[:40]}' of {earlier}. Remove or rename one."
            )
        texts[name] = f"{title} {text}".strip()
        if not texts[name]:
            empty.append(place)
    warn_of_rows(empty, f"{noun} of {task.name} are empty, and are encoded as they are")
    return texts


def _read_judgements(task: Task, path: Path, split: str) -> Iterator[Judgement]:
    for place, cells in _rows(task, path, _JUDGEMENT_COLUMNS):
        query, document, grade = map(str.strip, cells)
        if not (query and document):
            raise LayerprobeError(f"{place} lacks a query-id or a corpus-id. Fill it in.")
        yield Judgement(query, document, read_grade(grade, place), split, place)


def _warn_of_own_documents(
    task: Task, ids: Sequence[str], queries: Mapping[str, str], documents: Mapping[str, str]
) -> None:
    """Warn of queries that are in the corpus themselves, as those of ArguAna are."""
    own = [name for name in ids if queries[name] and queries[name] in documents.get(name, "")]
    if own:
        warn(
            f"{len(own):,} query(s) of {task.name}, such as '{own[0][:40]}', are in its corpus "
            "under the same id, and will find themselves. BEIR skips a query's own id, as "
            "FOLDER@same_id=skip does; @same_id=keep confirms this."
        )
