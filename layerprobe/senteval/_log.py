"""Logs a task's scores, with SentEval's labels and levels.

Many scripts print nothing themselves: they turn logging to DEBUG and read the scores there.
"""

import logging
from typing import Any

from layerprobe.datasets.catalogue import Task
from layerprobe.metrics.ranking import RANKING_METRICS

logger = logging.getLogger("layerprobe.senteval")

_AGGREGATES = {"all": "ALL", "wmean": "ALL (weighted average)", "mean": "ALL (average)"}


def log_start(task: Task) -> None:
    """Log the heading that a task's lines follow."""
    logger.debug("***** Transfer task : %s *****", task.name)


def log_scores(task: Task, results: dict[str, Any]) -> None:
    """Log the scores in a task's result dictionary."""
    if task.metric in RANKING_METRICS:
        for direction, scores in zip(
            ("Image to text", "Text to image"), results["acc"], strict=True
        ):
            logger.debug("Test scores | %s: %s, %s, %s, %s", direction, *scores)
    elif "f1" in results:
        scores = results["devacc"], results["acc"], results["f1"]
        logger.debug("Dev acc : %s Test acc %s; Test F1 %s for %s.", *scores, task.name)
    elif "acc" in results:
        scores = results["devacc"], results["acc"]
        logger.debug("Dev acc : %s Test acc : %s for %s", *scores, task.name)
    else:
        _log_cosines(results)
    if "mse" in results:
        scores = results["pearson"], results["spearman"], results["mse"]
        logger.debug("Dev : Pearson %s", results["devpearson"])
        logger.debug("Test : Pearson %s Spearman %s MSE %s for %s", *scores, task.name)


def _log_cosines(results: dict[str, Any]) -> None:
    """Log the correlations of each subset or split, and then their aggregates."""
    for name, subset in results.items():
        if isinstance(subset, dict) and name != "all":
            scores = subset["pearson"][0], subset["spearman"][0]
            logger.debug("%s : pearson = %.4f, spearman = %.4f", name, *scores)
    for key, label in _AGGREGATES.items():
        scores = results["all"]["pearson"][key], results["all"]["spearman"][key]
        logger.debug("%s : Pearson = %.4f, Spearman = %.4f", label, *scores)
