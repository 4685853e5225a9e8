"""Loads an mteb task, and finds the texts that it needs by running it on random vectors."""

import copy
import hashlib
import inspect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.mteb_tasks.data import MtebData
from layerprobe.datasets.mteb_tasks.running import (
    SubsetResult,
    TextRequest,
    mteb_errors,
    run_task,
    without_side_effects,
)

_PROMPTS = ("", "query", "document")
_DEV_SPLITS = ("dev", "val", "valid", "validation")
_RANDOM_WIDTH = 4
_NOT_A_SCORE = re.compile(r"^(main_score$|nauc_)|(^|_)(std|mse|rmse|mae|threshold)$")
"""Matches spreads, errors and the like, for which more is not better."""


def read_mteb_task(task: Task) -> Examples:
    """Return the distinct texts that mteb asks for, as examples without labels.

    The split 'train' marks those that a pooling may be fitted on: a classifier's training texts,
    or the documents that are searched. The task object that was given is left as it is.
    """
    if _NOT_A_SCORE.search(task.metric):
        raise LayerprobeError(
            f"The main score of {task.name} is {task.metric}, but layers are compared by a score "
            "for which more is better. Give the task another main_score."
        )
    source = _loaded(task)
    dev_splits = tuple(split for split in source.eval_splits if split.lower() in _DEV_SPLITS)
    if len(dev_splits) == len(source.eval_splits):  # as in MSMARCO, whose published score is on dev
        dev_splits = ()
    splits, results = _requested_texts(source, dev_splits)
    if not splits:
        raise LayerprobeError(f"mteb finds no text in {task.name}. Check its splits and subsets.")
    requested = sorted(splits, key=lambda pair: _PROMPTS.index(pair[0]))
    prompts, texts = map(list, zip(*requested, strict=True))
    is_official = task.root is None
    identity = {
        "version": metadata.version("mteb"),
        "task": source.metadata.name,
        "revision": source.metadata.dataset["revision"],
        "subsets": [f"{result.split}/{result.subset}" for result in results],
    }
    if not is_official:  # its revision need not say anything of its data
        identity["content"] = _content_digest(source)
    resampled = frozenset.intersection(*(frozenset(result.by_example) for result in results))
    metrics = _kept_metrics(task.metric, results)
    return Examples(
        task,
        "official" if is_official else "own",
        texts,
        classes=[],
        labels=np.zeros(len(texts)),
        splits=np.array([splits[pair] for pair in requested]),
        source_rows=np.arange(len(texts)),
        external=MtebData(source, prompts, dev_splits, metrics, resampled, identity),
    )


def _loaded(task: Task) -> Any:
    """Return a copy of the task's object, with its data."""
    source = copy.copy(task.table)
    advice = "Its data comes from the Hugging Face Hub, unless the task's own code loads it."
    with mteb_errors(f"load {task.name}", advice), without_side_effects():
        if not source.data_loaded:
            logger.info(f"Loading {task.name}.")
            source.load_data()
            source.data_loaded = True
        if hasattr(source, "convert_v1_dataset_format_to_v2"):  # or each scoring would do it again
            source.convert_v1_dataset_format_to_v2(num_proc=None)
    return source


def _requested_texts(
    source: Any, dev_splits: Sequence[str]
) -> tuple[dict[tuple[str, str], str], list[SubsetResult]]:
    """Return the split of each (prompt, text) that mteb asks for, and its results on noise."""
    splits: dict[tuple[str, str], str] = {}
    rng = np.random.default_rng(0)

    def record(request: TextRequest) -> NDArray[np.float32]:
        pairs = [(request.prompt, text) for text in request.texts]
        if request.is_corpus or request.split not in source.eval_splits:
            splits.update(dict.fromkeys(pairs, "train"))
        else:
            for pair in pairs:
                splits.setdefault(pair, "dev" if request.split in dev_splits else "test")
        return rng.standard_normal((len(pairs), _RANDOM_WIDTH), np.float32)

    return splits, run_task(source, record)[0]


def _kept_metrics(main: str, results: Sequence[SubsetResult]) -> tuple[str, ...]:
    """Return the main score's name, and those of the others that every subset has from -1 to 1."""
    others = [
        name
        for name in results[0].scores
        if not _NOT_A_SCORE.search(name)
        and all(abs(result.scores.get(name, np.nan)) <= 1 for result in results)
    ]
    return tuple(dict.fromkeys([main, *others]))


def _content_digest(source: Any) -> str:
    """Return a digest of a task object's data, and of its settings, such as `n_experiments`."""
    settings = {}
    for name in dir(source):
        value = inspect.getattr_static(source, name)
        if hasattr(value, "get_params"):  # mteb overwrites its seed with the task's
            parameters = value.get_params() | {"random_state": None}
            value = f"{type(value).__name__} {re.sub(' at 0x[0-9a-f]+', '', repr(parameters))}"
        if not name.startswith("_") and isinstance(value, str | int | float | list | tuple):
            settings[name] = value
    hashed = hashlib.sha256()
    for piece in chain([type(source).__name__, settings], _pieces(source.dataset)):
        hashed.update(json.dumps(piece, default=str).encode())
    return hashed.hexdigest()[:20]


def _pieces(data: Any) -> Iterator[object]:
    """Yield the content of nested dicts of Hugging Face datasets, as values that JSON can hold."""
    if isinstance(data, Mapping):
        for key, value in data.items():
            yield key
            yield from _pieces(value)
    elif hasattr(data, "column_names"):
        yield from data.with_format(None).iter(10_000)
    else:
        yield data
