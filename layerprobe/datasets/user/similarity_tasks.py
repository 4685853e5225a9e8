"""Reads a table of scored pairs as a task for their cosine, with nothing trained."""

from dataclasses import replace

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger, warn
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.chats_and_spans import with_chats_and_spans
from layerprobe.datasets.user.columns import TEXT_ROLES
from layerprobe.datasets.user.dev_split import hold_out_dev, split_roles
from layerprobe.datasets.user.labels import read_labels
from layerprobe.datasets.user.leaks import RelatedRows
from layerprobe.datasets.user.records import read_records
from layerprobe.datasets.user.splitting import sizes_of, warn_of_small_test
from layerprobe.datasets.user.unlabelled import drop_unlabelled

_LEAST_PAIRS = 3


def read_similarity_task(task: Task, seed: int) -> Examples:
    """Read a table of two texts and a score, hold out dev pairs, and log what was understood."""
    if "folds" in task.options:
        raise LayerprobeError(f"{task.name} trains nothing, so it has no folds. Leave @folds= out.")
    options = {key: value for key, value in task.options.items() if key != "dev"}
    as_scores = replace(task, options={**options, "kind": "scores"})
    records = read_records(as_scores)
    if len(records.sides) != 2:
        raise LayerprobeError(
            f"{task.name} has one text in a row, but kind=similarity compares two. Name their "
            "columns: FILE@text=COLUMN@text2=COLUMN."
        )
    drop_unlabelled(task, records)
    _, scores = read_labels(as_scores, records)
    given, groups = np.array(records.splits()), RelatedRows(task, records).groups
    splits, how = hold_out_dev(task, split_roles(set(given.tolist())), given, groups, seed)
    columns = ", ".join(f"{role} from '{name}'" for role, name in records.names.items())
    logger.info(
        f"{task.name}: {len(scores):,} pairs, scores from {scores.min():g} to {scores.max():g}; "
        f"{columns}; {how}: {sizes_of(splits)}."
    )
    if any(0 < (splits == name).sum() < _LEAST_PAIRS for name in ("dev", "test")):
        raise LayerprobeError(
            f"{task.name} has too few pairs for a correlation ({sizes_of(splits)}). Add more."
        )
    leaked = (splits == "test") & np.isin(groups, groups[splits != "test"])
    if leaked.any():
        warn(
            f"{leaked.sum():,} test pair(s) of {task.name} share their texts or group with another "
            f"split. This leak may flatter scores. First: {records.place(int(leaked.argmax()))}."
        )
    advice = "FILE@dev=0 tests every pair of a table that has no split, and chooses no layer."
    warn_of_small_test(task.name, groups[splits == "test"], "pair(s)", "group", advice)
    examples = Examples(
        replace(task, scheme="cosine", metric="spearman", pairs="symmetric", size=len(scores)),
        "own",
        [text for row in zip(*records.sides, strict=True) for text in row],
        [],
        scores,
        splits,
        np.array(records.source_rows),
        groups=groups if groups.max() + 1 < len(groups) else None,
        unused_columns=tuple(records.unused),
        text_columns=tuple(records.names[role] for role in TEXT_ROLES),
        is_trimmed=bool(records.trimmed),
    )
    return with_chats_and_spans(examples, task, records)
