"""Applies `--metric` to a task."""

from dataclasses import replace

from layerprobe.datasets.examples import Examples


def with_main_metric(examples: Examples, metric: str) -> Examples:
    """Return the examples with `metric` as their task's main metric."""
    return replace(examples, task=replace(examples.task, metric=metric))
