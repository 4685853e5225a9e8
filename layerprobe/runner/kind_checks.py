"""Checks a sweep's options and poolings against what a task's kind allows."""

from collections.abc import Sequence

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import Protocol
from layerprobe.pooling.variants import Variant
from layerprobe.runner.entries import EncoderEntry


def note_unused_options(
    examples: Examples, protocol: Protocol | None, entries: Sequence[EncoderEntry]
) -> None:
    """Say which options do not apply to a task that another package scores.

    `protocol` is the one that was named, if any.
    """
    name, package = examples.task.name, task_kind(examples.task).scored_by
    if protocol is not None:
        logger.warning(
            f"{package} scores {name} by its own rules, and not by protocol {protocol.name}."
        )
    if any(entry.seeds > 1 for entry in entries):
        logger.warning(
            f"{package} scores {name} with the task's own seed, so --seeds does not repeat it."
        )


def without_leaking_variants(
    variants: Sequence[Variant], examples: Examples, *, is_main: bool
) -> list[Variant]:
    """Return the variants, less those that would be fitted on scored texts, if the kind forbids it.

    For the main result, which `is_main` tells from a control, raise if that leaves none.
    """
    if task_kind(examples.task).may_fit_on_test or "train" in examples.splits:
        return list(variants)
    kept = [variant for variant in variants if not variant.fitted]
    if is_main and len(kept) < len(variants):
        poolings = dict.fromkeys(variant.pooling.label for variant in variants if variant.fitted)
        reason = (
            f"{examples.task.name} has no training texts and no corpus, so pooling "
            f"{', '.join(poolings)} would be fitted on its test data"
        )
        if not kept:
            raise LayerprobeError(f"{reason}. Use a pooling that fits nothing, such as mean.")
        logger.warning(f"{reason}; leaving those variants out.")
    return kept
