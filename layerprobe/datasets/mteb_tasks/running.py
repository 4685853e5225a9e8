"""Has mteb score a task on vectors that the caller supplies, and collects what it reports."""

import copy
import json
import random
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.threads import sklearn_threads

_BATCH_SIZE = 4096  # of the texts that mteb hands over. No model sees these batches.
_TREC_MEASURES = {
    "ndcg_cut": "ndcg",
    "map_cut": "map",
    "recall": "recall",
    "P": "precision",
    "success": "hit_rate",
}
"""mteb's name for each of pytrec_eval's measures."""


class TextRequest(NamedTuple):
    """Some texts whose vectors mteb asks for."""

    texts: list[str]
    prompt: str
    """'query', 'document' or ''."""
    split: str
    """The split that they come from, by mteb's name."""
    is_corpus: bool
    """Whether they are the documents that a retrieval task searches."""


VectorSource = Callable[[TextRequest], NDArray[np.float32]]
"""Returns the (texts, width) vectors of a request."""


class ExampleScores(NamedTuple):
    """The results for each example that one of mteb's scores follows from."""

    ids: list[str]
    """A query's id, or else the example's row in its split."""
    values: NDArray[np.float64]
    gold: NDArray[np.float64] | None = None
    correlation: str = ""
    """With this, the score is that correlation of `values` with `gold`. Else it is their mean."""


class SubsetResult(NamedTuple):
    """What mteb reports for one subset of one split."""

    split: str
    subset: str
    scores: Mapping[str, float]
    """On mteb's scale, where 1 is perfect."""
    by_example: Mapping[str, ExampleScores]
    """For those of the scores that have any."""


class SuppliedEncoder:
    """An encoder as mteb's `EncoderProtocol` defines one, which only looks its vectors up."""

    mteb_model_meta = SimpleNamespace(name="layerprobe", revision=None)

    def __init__(self, vectors_of: VectorSource) -> None:
        self._vectors_of = vectors_of

    def encode(
        self, inputs: Any, *, hf_split: str, prompt_type: Any = None, **_: Any
    ) -> NDArray[np.float32]:
        """Return the (texts, width) vectors of a data loader's batches."""
        texts, is_corpus = [], False
        for batch in inputs:
            texts += batch["text"]
            is_corpus = "body" in batch  # a prompt cannot tell: some tasks give queries the same
        prompt = prompt_type.value if prompt_type else ""
        return self._vectors_of(TextRequest(texts, prompt, hf_split, is_corpus))

    def similarity(self, first: Any, second: Any) -> Any:
        """Return the cosine of each vector of `first` with each of `second`."""
        from mteb.similarity_functions import cos_sim

        return cos_sim(first, second)

    def similarity_pairwise(self, first: Any, second: Any) -> Any:
        """Return the cosine of each vector of `first` with the same row of `second`."""
        from mteb.similarity_functions import pairwise_cos_sim

        return pairwise_cos_sim(first, second)


@contextmanager
def without_side_effects() -> Iterator[None]:
    """Restore the global random generators afterwards, since mteb seeds them all."""
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def mteb_errors(action: str, advice: str) -> Iterator[None]:
    """Turn whatever mteb raises into an error that fails only this task."""
    try:
        yield
    except (LayerprobeError, MemoryError):
        raise
    except Exception as error:  # a task's own code may raise anything
        raise LayerprobeError(
            f"mteb could not {action} ({type(error).__name__}: {first_line(error)}). {advice}"
        ) from error


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    from datasets import disable_progress_bars, enable_progress_bars, is_progress_bar_enabled

    was_enabled = is_progress_bar_enabled()
    disable_progress_bars()
    try:
        yield
    finally:
        if was_enabled:
            enable_progress_bars()


def run_task(source: Any, vectors_of: VectorSource) -> tuple[list[SubsetResult], bool]:
    """Score a loaded task object on each of its splits, as `mteb.evaluate` does.

    Also returns whether all of its classifiers converged.
    """
    from mteb.abstasks import AbsTaskRetrieval
    from sklearn.exceptions import ConvergenceWarning

    searches = isinstance(source, AbsTaskRetrieval)
    with (
        mteb_errors(f"score {source.metadata.name}", "Check that mteb alone can run that task."),
        without_side_effects(),
        _without_progress_bars(),
        nullcontext() if searches else sklearn_threads(parallel_products=False),
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        run = _run_search if searches else _run_other
        encoder = SuppliedEncoder(vectors_of)
        results = [result for split in source.eval_splits for result in run(source, encoder, split)]
    stopped = any(
        issubclass(warning.category, ConvergenceWarning) and "converge" in str(warning.message)
        for warning in caught
    )
    return results, not stopped


def _evaluate(task: Any, encoder: SuppliedEncoder, split: str, folder: Path | None) -> Any:
    options = {"batch_size": _BATCH_SIZE, "show_progress_bar": False}
    return task.evaluate(encoder, split, encode_kwargs=options, prediction_folder=folder)


def _run_search(source: Any, encoder: SuppliedEncoder, split: str) -> Iterator[SubsetResult]:
    """Score a retrieval task, and take each query's scores from its hook for further scores."""
    task, by_query = copy.copy(source), {}

    def keep_scores(scores: Any, qrels: Any, found: Any, hf_split: str, hf_subset: str) -> Any:
        by_query[hf_subset] = scores
        return source.task_specific_scores(scores, qrels, found, hf_split, hf_subset)

    task.task_specific_scores = keep_scores
    for subset, scores in _evaluate(task, encoder, split, None).items():
        queries, by_example = by_query.get(subset, {}), {}
        ids = sorted(queries)
        for name in next(iter(queries.values()), ()):
            measure, _, depth = name.rpartition("_")
            values = np.array([queries[query][name] for query in ids])
            by_example[f"{_TREC_MEASURES.get(measure)}_at_{depth}"] = ExampleScores(ids, values)
        yield _result(split, subset, scores, by_example)


def _run_other(source: Any, encoder: SuppliedEncoder, split: str) -> Iterator[SubsetResult]:
    """Score any other task, and read its predictions if they are for single examples."""
    task, read = copy.copy(source), _prediction_reader(source)
    if hasattr(task, "evaluator_model"):  # it is fitted in place, and shared by the whole class
        task.evaluator_model = copy.deepcopy(task.evaluator_model)
    with tempfile.TemporaryDirectory(prefix="layerprobe-") as folder:
        by_subset = _evaluate(task, encoder, split, Path(folder) if read else None)
        path = Path(folder, task.prediction_file_name)
        saved = json.loads(path.read_bytes()) if path.is_file() else {}
    for subset, scores in by_subset.items():
        by_example = {}
        if read and subset in saved:
            rows = task.dataset.get(subset, task.dataset)[split]
            by_example = read(task, rows, saved[subset][split])
        yield _result(split, subset, scores, by_example)


def _prediction_reader(source: Any) -> Callable[[Any, Any, Any], dict[str, ExampleScores]] | None:
    """Return what reads the task's predictions, unless it scores a subset in a way of its own."""
    from mteb.abstasks import AbsTaskClassification, AbsTaskSTS

    scoring = type(source)._evaluate_subset
    if scoring is AbsTaskSTS._evaluate_subset:
        return _cosines
    if scoring is AbsTaskClassification._evaluate_subset and not source.is_cross_validation:
        return _hits
    return None


def _hits(task: Any, rows: Any, predictions: Any) -> dict[str, ExampleScores]:
    """Return the share of the experiments that get each example right."""
    hits = np.array(predictions) == np.array(rows[task.label_column_name][:])
    return {"accuracy": ExampleScores(list(map(str, range(len(rows)))), hits.mean(0))}


def _cosines(task: Any, rows: Any, predictions: Any) -> dict[str, ExampleScores]:
    """Return each pair's cosine and gold score, for each correlation between them."""
    ids, gold = list(map(str, range(len(rows)))), np.array(rows["score"][:], float)
    return {
        prefix + correlation: ExampleScores(ids, np.ravel(predictions[column]), gold, correlation)
        for prefix, column in (("cosine_", "cosine_scores"), ("", "similarity_scores"))
        for correlation in ("spearman", "pearson")
    }


def _result(
    split: str, subset: str, scores: Mapping[str, Any], by_example: Mapping[str, ExampleScores]
) -> SubsetResult:
    """Keep the scores that are numbers, and the examples' results that do give those scores."""
    numbers = {name: float(x) for name, x in scores.items() if isinstance(x, float | np.floating)}
    kept = {
        name: found
        for name, found in by_example.items()
        if name in numbers and _gives(found, numbers[name])
    }
    return SubsetResult(split, subset, numbers, kept)


def _gives(found: ExampleScores, score: float) -> bool:
    """Return whether the examples' results give this score. A task may have redefined it."""
    from scipy import stats

    value = found.values.mean()
    if found.correlation:
        value = getattr(stats, f"{found.correlation}r")(found.values, found.gold)[0]
    return bool(np.isclose(value, score, rtol=0, atol=1e-4, equal_nan=True))
