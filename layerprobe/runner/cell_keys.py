"""Computes the cache key of a cell, which is one layer and pooling scored on one task."""

from typing import Any

from layerprobe.core import plugins
from layerprobe.core.hashing import digest, key_fields
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.corrections import corrections
from layerprobe.evaluation.protocols import Protocol
from layerprobe.extraction.extractor import Extractor
from layerprobe.metrics.registry import plugin_metrics
from layerprobe.pooling.variants import Variant
from layerprobe.probes.registry import PROBES
from layerprobe.runner.sweep_plan import TaskPlan

_SCORED_BY = ("format", "scheme", "pairs", "metric", "f1", "macro_f1", "linear_only")
_SCORING_VERSION = 2  # raise it when a change to pooling, probes or evaluation alters scores


class CellKeys:
    """Gives the keys of the cells that one protocol scores."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self._metrics = plugin_metrics()
        self._metric_origins = plugins.origins("metrics") if self._metrics else {}
        self._probe_origin = ""
        if protocol.probe not in PROBES:
            self._probe_origin = plugins.origins("probes").get(protocol.probe, "")

    def of(
        self, extractor: Extractor, task_plan: TaskPlan, variant: Variant, task_name: str = ""
    ) -> str:
        """Return the key of a variant's cell. A cell that reads no store ignores the encoder.

        With `task_name`, it is the key that the cell would have if its task were called that.
        """
        fields = self._scoring_fields(task_plan.examples, task_plan.seed)
        if task_name:
            fields["data"] = [task_name, task_plan.examples.key]
        if task_plan.vectorize is not None:
            fields["vectors"] = task_plan.role
        if task_plan.reads_store:
            parts = [extractor.part(corpus).key for corpus in task_plan.corpus.with_others]
            fields["store"] = [extractor.key, *parts]
            fields["variant"] = [
                variant.choice.combination,
                [[pooled.layer, pooled.pooling] for pooled in variant.pooled_layers],
                variant.pooling.steps,
            ]
            if variant.fitted and not variant.pooling.poolers:
                fields["vector corrections"] = ["zeros are transformed"]
            if variant.has_heads:
                fields["heads"] = variant.heads
        return digest(fields)

    def _scoring_fields(self, examples: Examples, seed: int) -> dict[str, Any]:
        """Return what decides a score besides the vectors, less the optional fields if empty."""
        fields = {
            "version": _SCORING_VERSION,
            "data": [examples.task.name, examples.key],
            "task": [getattr(examples.task, name) for name in _SCORED_BY],
            "protocol": key_fields(self.protocol),
            "seed": seed,
        }
        optional = {
            "corrections": corrections(examples, self.protocol),
            "probe plugin": self._probe_origin,
            "metric plugins": {
                name: self._metric_origins[name]
                for name, metric in self._metrics.items()
                if metric.applies_to(examples)
            },
        }
        return fields | {name: value for name, value in optional.items() if value}
