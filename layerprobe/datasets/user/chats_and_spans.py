"""Adding a table's conversations and spans to the examples that were made of its plain texts."""

from dataclasses import replace
from typing import Any

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.records import Records
from layerprobe.datasets.user.spans import SPAN_ADVICE, names_spans, warn_of_split_words


def with_chats_and_spans(examples: Examples, task: Task, records: Records) -> Examples:
    """Return the examples of `records`, with its conversations and its spans, if all are valid.

    A bad span is an error if an option names the column. Otherwise the column may mean something
    else, and is ignored with a warning.
    """
    is_named = names_spans(task.options)
    if is_named and not records.spans:
        raise LayerprobeError(
            f"{task.name}: spans need a column of their own, and go with neither @contrast= nor "
            "@span=none. Drop one of those options."
        )
    if not (records.conversations or records.spans):
        return examples
    examples = replace(
        examples,
        conversations=records.conversations or None,
        places=tuple(records.place(i // examples.sides) for i in range(len(examples.sentences))),
    )
    if problem := _span_problem(records):
        if is_named:
            raise LayerprobeError(problem)
        warn(
            f"{problem} Until then the spans are ignored, and whole texts are pooled. "
            "FILE@span=none does that without this warning."
        )
        return replace(examples, span_problem=problem)
    return _with_spans(examples, task, records) if records.spans else examples


def _span_problem(records: Records) -> str:
    """Return sentences on the first row with a bad span, or '' if there is none."""
    rows = records.spans
    problems = {index: spans for index, spans in enumerate(rows) if isinstance(spans, str)}
    if not problems and len(set(map(len, rows))) > 1:
        problems = {i: "the span2 has no column" for i, spans in enumerate(rows) if len(spans) < 2}
    if not problems:
        return ""
    first = min(problems)
    others = f" ({len(problems) - 1:,} more rows have bad spans)" if len(problems) > 1 else ""
    return f"{records.place(first)}: {problems[first]}{others}. {SPAN_ADVICE}"


def _with_spans(examples: Examples, task: Task, records: Records) -> Examples:
    """Add the spans. Two in one text make the example a pair, with that text on both sides."""
    by_text = np.array(records.spans).reshape(len(examples.sentences), -1, 2)
    warn_of_split_words(examples.sentences, by_text, examples.places)
    spans = by_text.reshape(-1, 2)
    if by_text.shape[1] == 1:
        return replace(examples, spans=spans)
    pairs: Any = task.pairs or ("directed" if examples.classes else "symmetric")
    rows = np.repeat(np.arange(len(examples.sentences)), 2).tolist()
    return replace(
        examples,
        task=replace(examples.task, pairs=pairs),
        sentences=[examples.sentences[row] for row in rows],
        conversations=examples.conversations and [examples.conversations[row] for row in rows],
        places=tuple(examples.places[row] for row in rows),
        spans=spans,
        spans_per_text=2,
    )
