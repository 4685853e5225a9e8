"""Checks relevance judgements by trec_eval's rules, and makes a search task of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger, warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.documents import Documents
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.dev_split import hold_out_dev, split_roles
from layerprobe.datasets.user.leaks import number_texts
from layerprobe.datasets.user.splitting import (
    connected_groups,
    number_distinct,
    sizes_of,
    warn_of_small_test,
)
from layerprobe.datasets.user.values import class_name

_GRADE = re.compile(r"([+-]?[0-9]{1,9})([.,]0{4,})?")  # three zeros may be thousands


class Judgement(NamedTuple):
    """How relevant one document is to one query. Both are given by their ids."""

    query: str
    document: str
    grade: int
    split: str
    """'train', 'dev', 'test', or 'all' if the data does not say."""
    place: str
    """Its file and line."""
    group: str = ""


class SearchQuery(NamedTuple):
    """A query's text, and its place among the rows of its file, from 0."""

    text: str
    row: int


@dataclass
class _JudgedQuery:
    """One query's judgements in one split."""

    first: Judgement
    by_document: dict[str, Judgement] = field(default_factory=dict)


def read_grade(cell: str, place: str) -> int:
    """Parse a judgement's score, which trec_eval requires to be a whole number."""
    if not (match := _GRADE.fullmatch(class_name(cell))):
        raise LayerprobeError(
            f"{place}: the score '{cell[:30]}' is not a whole number. Write 0 for a document "
            "that is not relevant, and 1 or more for one that is."
        )
    return int(match[1])


def warn_of_rows(places: Sequence[str], problem: str) -> None:
    """Warn of the rows at these places, if there are any. `problem` follows their number."""
    if places:
        warn(f"{len(places):,} {problem}. First: {places[0]}.")


def search_examples(
    task: Task,
    queries: Mapping[str, SearchQuery],
    documents: Mapping[str, str],
    judgements: Iterable[Judgement],
    seed: int,
) -> Examples:
    """Return the judged queries as examples, in file order, and log what was understood.

    `queries` and `documents` are by id. A query's label is its number of relevant documents.
    """
    judged = _by_query(task, _with_known_queries(task, queries, judgements))
    roles = split_roles({query.first.split for query in judged})
    judged = _without_test_queries(task, [q for q in judged if q.first.split in roles], roles)
    judged.sort(key=lambda query: queries[query.first.query].row)
    relevant = _relevant(task, judged, documents)
    ids = [query.first.query for query in judged]
    texts = [queries[name].text for name in ids]
    groups = _groups(texts, judged)
    given = np.array([query.first.split for query in judged])
    splits, how = hold_out_dev(task, roles, given, groups, seed)
    logger.info(
        f"{task.name}: {len(ids):,} queries and {len(documents):,} documents; {how}: "
        f"{sizes_of(splits)}."
    )
    leaked = np.flatnonzero((splits == "test") & np.isin(groups, groups[splits == "dev"]))
    warn_of_rows(
        [judged[row].first.place for row in leaked],
        f"test query(s) of {task.name} share their text or group with a dev query, which may "
        "flatter the chosen layer",
    )
    warn_of_small_test(
        task.name, groups[splits == "test"], "queries", "group", "Judge more queries."
    )
    return Examples(
        replace(task, scheme="search", metric="ndcg_at_10", pairs="", size=len(ids)),
        "own",
        texts,
        [],
        np.array(list(map(len, relevant))),
        splits,
        np.array([queries[name].row for name in ids]),
        groups=groups if groups.max() + 1 < len(groups) else None,
        documents=Documents(list(documents), list(documents.values()), ids, relevant),
    )


def _with_known_queries(
    task: Task, queries: Mapping[str, SearchQuery], judgements: Iterable[Judgement]
) -> list[Judgement]:
    """Leave out the judgements of queries that have no text. Raise if a split has no others."""
    known: list[Judgement] = []
    unknown: list[Judgement] = []
    for judgement in judgements:
        (known if judgement.query in queries else unknown).append(judgement)
    usable = {judgement.split for judgement in known}
    for judgement in unknown:
        if judgement.split not in usable:
            raise LayerprobeError(
                f"{judgement.place}: there is no query '{judgement.query[:40]}', nor any other "
                "that this file names. Check that its ids are those of the queries."
            )
    warn_of_rows(
        [judgement.place for judgement in unknown],
        f"judgement(s) of {task.name} name a query that it lacks, and are left out",
    )
    return known


def _by_query(task: Task, judgements: Iterable[Judgement]) -> list[_JudgedQuery]:
    """Gather each query's judgements in each split. Raise if two contradict each other."""
    judged: dict[tuple[str, str], _JudgedQuery] = {}
    repeated = []
    for judgement in judgements:
        query = judged.setdefault((judgement.split, judgement.query), _JudgedQuery(judgement))
        earlier = query.by_document.setdefault(judgement.document, judgement)
        if earlier.grade != judgement.grade:
            raise LayerprobeError(
                f"{judgement.place} gives the score {judgement.grade} to a query and document "
                f"that have {earlier.grade} at {earlier.place}. Keep one of the two."
            )
        if earlier is not judgement:
            repeated.append(judgement.place)
    warn_of_rows(repeated, f"judgement(s) of {task.name} repeat an earlier one, and count once")
    return list(judged.values())


def _without_test_queries(
    task: Task, judged: list[_JudgedQuery], roles: Mapping[str, str]
) -> list[_JudgedQuery]:
    """Take out of the dev split any query that is also tested."""
    tested = {query.first.query for query in judged if roles[query.first.split] == "test"}
    kept, dropped = [], []
    for query in judged:
        if roles[query.first.split] == "dev" and query.first.query in tested:
            dropped.append(query.first.place)
        else:
            kept.append(query)
    warn_of_rows(
        dropped,
        f"dev query(s) of {task.name} are test queries too, and are only tested, on their test "
        "judgements",
    )
    return kept


def _relevant(
    task: Task, judged: Sequence[_JudgedQuery], documents: Mapping[str, str]
) -> list[dict[str, int]]:
    """Return each query's relevant documents. Warn of what lowers every score, or raise."""
    relevant = [
        {name: found.grade for name, found in query.by_document.items() if found.grade > 0}
        for query in judged
    ]
    can_score: defaultdict[str, bool] = defaultdict(bool)
    for query, grades in zip(judged, relevant, strict=True):
        can_score[query.first.split] |= any(name in documents for name in grades)
    for query in judged:
        if not can_score[query.first.split]:
            raise LayerprobeError(
                f"{query.first.place} and on: no query has a relevant document in the corpus, so "
                "every score would be 0. Check the scores, which must be 1 or more, and any ids."
            )
    every = [found for query in judged for found in query.by_document.values()]
    warn_of_rows(
        [found.place for found in every if found.document not in documents],
        f"judgement(s) of {task.name} name a document that its corpus lacks. As in trec_eval, a "
        "relevant one counts as not found",
    )
    warn_of_rows(
        [query.first.place for query, grades in zip(judged, relevant, strict=True) if not grades],
        f"query(s) of {task.name} have no relevant document. As in trec_eval, they score 0",
    )
    return relevant


def _groups(texts: Sequence[str], judged: Sequence[_JudgedQuery]) -> Ints:
    """Return (queries,) numbers that are equal for queries with the same text or group."""
    names = (query.first.group or row for row, query in enumerate(judged))
    return connected_groups(number_texts(texts), number_distinct(names))
