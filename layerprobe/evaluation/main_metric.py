"""Applies `--metric` to a task, and gives the score of chance in a task's main metric."""

from dataclasses import replace

import numpy as np

from layerprobe.core.errors import LayerprobeError, unknown_choice
from layerprobe.core.messages import logger
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.tagging import marks_spans
from layerprobe.metrics.registry import METRICS, get_metric, known_metric, plugin_metrics

_ALIKE_FOR_EITHER_CLASS = ("acc", "macro_f1", "span_f1", "auroc")


def with_main_metric(examples: Examples, metric: str) -> Examples:
    """Return the examples with `metric` as their task's main metric. Raise if it cannot be."""
    task, suitable = examples.task, main_metrics(examples)
    name = metric if metric in suitable else metric.lower()
    if name in suitable:
        if name not in _ALIKE_FOR_EITHER_CLASS and examples.is_binary:
            logger.warning(
                f"{name} takes '{examples.positive}' as the positive class of {task.name}."
            )
        return replace(examples, task=replace(task, metric=name))
    if package := task_kind(task).scored_by:
        advice = f"These are {package}'s names."
        raise unknown_choice(f"metric of {task.name}", metric, suitable, advice)
    requirement = get_metric(name).requirement
    reason = f": it needs {requirement}" if requirement else ""
    has = f"{len(examples.classes):,} classes" if examples.classes else "no classes"
    if examples.is_multilabel:
        has, reason = "several labels for each text", ""
    raise LayerprobeError(
        f"{name} cannot be the main metric of {task.name}, which has {has}{reason}. "
        f"Give --metric one of {', '.join(suitable)}, or sweep that task on its own."
    )


def main_metrics(examples: Examples) -> list[str]:
    """Return the metrics by which a task's variants can be chosen. For all, more is better."""
    if examples.external is not None:
        return list(examples.external.metrics)
    if examples.is_multilabel:
        return list(examples.task.rules.main_metrics)
    if not examples.classes:
        rules = examples.task.rules
        return [examples.task.metric] if rules.has_classes else list(rules.main_metrics)
    names = ["acc", "macro_f1"]
    if examples.is_binary:
        names.append("f1")
    if marks_spans(examples):
        names.append("span_f1")
    # A metric says whether it can score a task's test rows, and here it must score dev rows too.
    labels = examples.scored_labels("dev")
    of_dev = replace(examples, labels=labels, splits=np.full(len(labels), "test"))
    for name, metric in (METRICS | plugin_metrics()).items():
        can_choose = metric.value and metric.chance and not metric.needs_scores
        if can_choose and metric.applies_to(examples) and metric.applies_to(of_dev):
            names.append(name)
    return names


def chance_score(examples: Examples, split: str) -> float:
    """Return the main metric's best score on 'dev' or 'test' for a guess that ignores the text."""
    chance = known_metric(examples.task.metric).form(examples.is_multilabel).chance
    if not examples.classes or chance is None:
        return 0.0
    labels = examples.scored_labels(split)
    shares = examples.class_counts(labels) / len(labels)
    if examples.is_multilabel:  # its means cover only the labels that these rows have
        return round(chance(shares[shares > 0], 0), 2) if shares.any() else 0.0
    return round(float(chance(shares, examples.classes.index(examples.positive))), 2)
