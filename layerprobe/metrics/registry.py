"""Lists the metrics by name, and finds those that other packages add as entry points."""

from dataclasses import replace

from layerprobe.core import plugins
from layerprobe.core.errors import unknown_choice
from layerprobe.datasets.examples import Examples
from layerprobe.metrics import (
    classification,
    multilabel,
    ranking,
    regression,
    search,
    thresholds,
    trees,
)
from layerprobe.metrics.metric import Metric

METRICS: dict[str, Metric] = {
    "acc": classification.ACCURACY,
    "f1": classification.F1,
    "macro_f1": replace(classification.MACRO_F1, multilabel=multilabel.MACRO_F1),
    "micro_f1": multilabel.MICRO_F1,
    "span_f1": classification.SPAN_F1,
    **thresholds.THRESHOLD_METRICS,
    **regression.CORRELATION_METRICS,
    **regression.STS_METRICS,
    "mse": regression.MSE,
    **ranking.RANKING_METRICS,
    "recall_sum": ranking.RECALL_SUM,
    **search.SEARCH_METRICS,
    "uuas": trees.UUAS,
    "root_acc": trees.ROOT_ACCURACY,
    "tree_spearman": trees.TREE_SPEARMAN,
    "selectivity": Metric(
        "selectivity", None, citation="Control tasks and selectivity: Hewitt and Liang 2019"
    ),
    "codelength": Metric(
        "code length (kbit)", None, citation="Online description length: Voita and Titov 2020"
    ),
    "compression": Metric("compression", None),
    "mix_weight": Metric("weight in the mix", None),
    "mix_gamma": Metric(
        "scale of the mix",
        None,
        citation="Scalar mix: Peters et al. 2018. Centre of gravity: Tenney, Das and Pavlick 2019",
    ),
}

DEFAULT_METRIC = "acc"
"""A score is in this metric unless a figure names another."""


def get_metric(name: str) -> Metric:
    """Return the metric of this name. Ours come before a plugin's."""
    if name in METRICS:
        return METRICS[name]
    entries = plugins.plugins("metrics")
    if name not in entries:
        raise unknown_choice("metric", name, [*METRICS, *entries])
    return plugins.load_record(entries[name], Metric)


def known_metric(name: str) -> Metric:
    """Return the metric of this name, or a bare record if a saved run's plugin is not installed."""
    if name in METRICS or name in plugins.plugins("metrics"):
        return get_metric(name)
    return Metric(name, None)


def plugin_metrics() -> dict[str, Metric]:
    """Return the metrics that other packages add, in the order of their names."""
    entries = plugins.plugins("metrics")
    names = sorted(entries.keys() - METRICS.keys())
    return {name: plugins.load_record(entries[name], Metric) for name in names}


def added_metrics(examples: Examples) -> dict[str, Metric]:
    """Return the metrics, ours and plugins', whose `applies_to` accepts this task."""
    if examples.is_multilabel:  # they expect one label in a row
        return {}
    if examples.external is not None:  # it has no predictions to compute them from
        return {}
    metrics = METRICS | plugin_metrics()
    return {name: metric for name, metric in metrics.items() if metric.applies_to(examples)}
