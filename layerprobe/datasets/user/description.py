"""Summarising a user's task for `layerprobe tasks FILE`, so that a misreading shows at once."""

import numpy as np

from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.splitting import sizes_of

_MAX_LISTED_CLASSES = 100
_MAX_SHOWN_CHARACTERS = 70
_MAX_SHOWN_TURNS = 3


def describe_examples(examples: Examples) -> str:
    """Return a text with the classes and their counts, splits, unused columns and two examples."""
    labels = examples.labels
    if examples.classes:
        counts = examples.class_counts(labels)
        listed = [f"{name!r} {n:,}" for name, n in zip(examples.classes, counts, strict=True)]
        if len(listed) > _MAX_LISTED_CLASSES:
            listed[_MAX_LISTED_CLASSES:] = [f"and {len(listed) - _MAX_LISTED_CLASSES:,} more"]
        facts = {"labels" if examples.is_multilabel else "classes": ", ".join(listed)}
        if examples.is_multilabel:
            sizes = labels.sum(1)
            facts["labels in a row"] = (
                f"from {sizes.min()} to {sizes.max()}, mean {sizes.mean():.3g}"
            )
        elif examples.is_binary:
            facts["positive class"] = repr(examples.positive)
    elif examples.documents is not None:
        facts = {
            "queries": f"{len(labels):,}",
            "documents": f"{len(examples.documents):,}",
            "relevant to a query": f"{labels.min()} to {labels.max()}, mean {labels.mean():.3g}",
        }
    else:
        facts = {"values": f"from {labels.min():g} to {labels.max():g}, mean {labels.mean():.3g}"}
    if examples.splits[0] == "all":
        facts["splits"] = f"cross-validated, so all {len(labels):,} rows are tested"
    elif "train" in examples.splits or examples.task.format in ("records", "beir"):
        facts["splits"] = sizes_of(examples.splits)
    if examples.groups is not None:
        facts["groups"] = f"{len(np.unique(examples.groups)):,}"
    if examples.task.format == "records":
        facts["unused columns"] = ", ".join(map(repr, examples.unused_columns)) or "none"
    lines = [f"{name}: {text}" for name, text in facts.items()]
    with_another_label = int(np.argmax((labels != labels[0]).reshape(len(labels), -1).any(1)))
    rows = 0, with_another_label
    if examples.documents is not None:
        rows = 0, len(labels) - 1
    lines += [f"example: {_example(examples, row)}" for row in rows]
    return "\n  ".join([examples.task.name, *lines])


def _example(examples: Examples, row: int) -> str:
    """Format one example as `text -> label`."""
    if examples.documents is not None:
        document = examples.documents.best_texts()[row]
        return f"{_quoted(examples.sentences[row])} -> {_quoted(document)}"
    if examples.words is None:
        texts = examples.quoted(row)
        shown = " + ".join(map(_quoted, texts[:_MAX_SHOWN_TURNS]))
        if len(texts) > _MAX_SHOWN_TURNS:
            shown += f" + {len(texts) - _MAX_SHOWN_TURNS} more"
    else:
        sentence = examples.sentences[examples.words.sentence[row]]
        shown = f"{_quoted(examples.words.forms[row])} in {_quoted(sentence)}"
    label = examples.labels[row]
    if examples.is_multilabel:
        return f"{shown} -> [{', '.join(_quoted(examples.classes[i]) for i in label.nonzero()[0])}]"
    return f"{shown} -> {_quoted(examples.classes[label]) if examples.classes else f'{label:g}'}"


def _quoted(text: str) -> str:
    """Return the start of a text in quotes, with control and invisible characters escaped."""
    return repr(
        text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}..."
    )
