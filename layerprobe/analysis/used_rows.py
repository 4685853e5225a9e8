"""Finds the rows of a task's text whose vectors a cell uses, if its pooling fits nothing."""

import numpy as np

from layerprobe.analysis.cka import sample_rows
from layerprobe.core.ragged import Ints
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kinds import task_kind


def used_rows(examples: Examples) -> Ints | None:
    """Return the sorted rows that the scores or CKA use, or None if those have every text.

    A row is one text, with all its spans. CKA's sample is drawn from all the splits, so that it is
    the same in every run.
    """
    is_unused = np.isin(examples.splits, task_kind(examples.task).unused_splits)
    if not is_unused.any():
        return None
    assert examples.words is None, "the examples of such a kind must be whole texts"
    is_used = np.repeat(~is_unused, examples.sides)[:: examples.spans_per_text]
    is_used[sample_rows(len(is_used))] = True
    rows = np.flatnonzero(is_used)
    texts = (examples.conversations or examples.sentences)[:: examples.spans_per_text]
    return rows if len({texts[row] for row in rows}) < len(set(texts)) else None
