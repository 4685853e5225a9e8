"""Provides SentEval's `SE` class, which evaluates a script's embeddings on named tasks."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.devices import exact_arithmetic, probe_device
from layerprobe.core.errors import LayerprobeError, unknown_choice
from layerprobe.datasets.catalogue import catalogue, task_names
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.loading import load_examples
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import PROTOCOLS, Protocol
from layerprobe.evaluation.schemes import evaluate
from layerprobe.probes.autograd import parse_optimizer
from layerprobe.probes.fit_types import Training
from layerprobe.senteval._batches import encode
from layerprobe.senteval._log import log_scores, log_start, logger
from layerprobe.senteval._results import as_dictionary, has_similarities, sts_dictionary
from layerprobe.senteval.utils import dotdict

__all__ = ["SE"]

_DEFAULTS = {"usepytorch": True, "seed": 1111, "batch_size": 128, "nhid": 0, "kfold": 5}
_CLASSIFIER_KEYS = {
    "nhid": ("hidden", int),
    "optim": ("optimizer", str),
    "batch_size": ("batch_size", int),
    "tenacity": ("tenacity", int),
    "epoch_size": ("epoch_size", int),
    "max_epoch": ("max_epoch", int),
    "dropout": ("dropout", float),
}


class _FailedAssertion(LayerprobeError, AssertionError):
    """An error for a condition that SentEval asserts, so scripts may catch an AssertionError."""


def _with_task_path(message: str) -> str:
    """Return a message with this API's name for the flag --data. Commands in backticks stay."""
    return re.sub(r"(`[^`]*`)|--data\b", lambda found: found[1] or "params['task_path']", message)


class SE:
    """SentEval's evaluation engine, which scores the embeddings of a script's batcher.

    Args:
        params: SentEval's parameters, such as `task_path`, `kfold` and `classifier`.
        batcher: `batcher(params, batch)` returns (sentences, width) embeddings for a batch in
            which each sentence is a list of tokens.
        prepare: `prepare(params, samples)` is called once for each task, with all its sentences.
    """

    def __init__(
        self,
        params: Mapping[str, Any],
        batcher: Callable[[Any, list[list[str]]], Any],
        prepare: Callable[[Any, list[list[str]]], Any] | None = None,
    ) -> None:
        self.params = dotdict({**_DEFAULTS, **params})
        self.params.classifier = self.params.classifier or {"nhid": 0}
        self.batcher = batcher
        self.prepare = prepare or (lambda params, samples: None)
        self.list_tasks = [name for name, task in catalogue().items() if task.format != "starter"]
        self.results: dict[str, Any] = {}
        self._protocol()  # so that bad parameters fail here, before anything is encoded

    def eval(self, name: str | list[str]) -> dict[str, Any]:
        """Evaluate one task and return its results, or for a list of names, the results by name."""
        names = [name] if isinstance(name, str) else name
        for task in names:
            if len(task_names(task)) != 1:
                raise _FailedAssertion(str(unknown_choice("task", task, self.list_tasks)))
        results = {task: self._eval_task(task) for task in names}
        self.results = results[name] if isinstance(name, str) else results
        return self.results

    def _eval_task(self, name: str) -> dict[str, Any]:
        task, params = catalogue()[task_names(name)[0]], self.params
        log_start(task)
        try:
            examples = load_examples(task, params.task_path)
        except LayerprobeError as error:
            error.reword(_with_task_path(str(error)))
            raise
        if examples.origin != "official":
            logger.warning(
                f"{task.name}: the data is {examples.origin}, so the scores are not comparable."
            )
        params.current_task = name
        self.prepare(params, [sentence.split() for sentence in examples.sentences])
        logger.info("Computing embeddings for %s", task.name)
        vectors = encode(examples, lambda batch: self.batcher(params, batch), params.batch_size)
        results: dict[str, Any] = {}
        if task_kind(task).dev_split:  # an STS year has only its similarities
            results |= self._evaluate(vectors, examples)
        if has_similarities(task):
            # SimCSE's fork treats the splits of STSBenchmark and SICK as the subsets of a year.
            results |= sts_dictionary(vectors, examples, params.similarity)
        log_scores(task, results)
        return results

    def _evaluate(self, vectors: NDArray[Any], examples: Examples) -> dict[str, Any]:
        """Score (sentences, width) vectors by the task's own scheme, in float32."""
        vectors = vectors.astype(np.float32, copy=False)
        with exact_arithmetic():
            (outcome,) = evaluate(
                vectors[None], examples, self._protocol(), self.params.seed, probe_device("auto")
            )
        for note in outcome.notes:
            logger.warning(f"{examples.task.name}: {note}.")
        if not outcome.converged:
            logger.warning(f"{examples.task.name}: scikit-learn stopped at its iteration limit.")
        if examples.classes and outcome.penalty is not None:
            best = outcome.penalty, outcome.metrics["devacc"]
            logger.info("Validation : best param found is reg = %s with score %s", *best)
        return as_dictionary(outcome, examples)

    def _protocol(self) -> Protocol:
        """Return the protocol that the parameters describe, or raise if they are invalid."""
        classifier = self.params.classifier
        if "nhid" not in classifier:
            raise _FailedAssertion(
                "params['classifier'] needs 'nhid': 0, or the number of hidden units."
            )
        settings = {
            field: kind(classifier[key])
            for key, (field, kind) in _CLASSIFIER_KEYS.items()
            if key in classifier
        }
        training = Training(**settings)
        parse_optimizer(training.optimizer)
        sizes = (
            training.batch_size,
            training.epoch_size,
            self.params.batch_size,
            self.params.kfold - 1,
        )
        if min(sizes) < 1 or not 0 <= training.dropout < 1:
            raise LayerprobeError(
                "batch_size and epoch_size must be 1 or more, kfold 2 or more, and dropout from 0 "
                "to below 1. Correct params."
            )
        probe = PROTOCOLS["senteval" if self.params.usepytorch else "sklearn"].probe
        return Protocol("params", training, self.params.kfold, probe)
