"""Words the finding on a probe that is tested on another table than it was trained on."""

import math
from collections.abc import Iterator

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.choice import VariantChoice
from layerprobe.analysis.inversion import direction_metric, is_inverted, ranks_rightly
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.phrases import counted, metric_name, with_interval


def describe_transfer(runs: ComparableRuns, choice: VariantChoice) -> tuple[str, str]:
    """Return the headline and the details of the finding for one encoder on one target."""
    best, transfer = choice.best, choice.best.transfer
    assert transfer is not None
    name, source = runs.variant_names(best), runs.names.tasks[transfer.source]
    metrics = dict.fromkeys(filter(None, [best.metric, direction_metric(best)]))
    scores = " and ".join(f"{metric_name(m)} {with_interval(best.scores[m])}" for m in metrics)
    how = f", chosen on the validation data of {source}" if len(choice.comparison.cells) > 1 else ""
    limit = runs.tasks[best.task]["limit"]
    rows = "test row" if transfer.rows == "test" else "row"
    rows = f"up to {counted(limit, rows)}" if limit else f"all {rows}s"
    details = [_verdict(best), f"The score is on {rows} of {runs.names.tasks[transfer.target]}."]
    for own in runs.variants.get((transfer.source, best.encoder), []):
        if (own.layers, own.pooling) == (best.layers, best.pooling):
            score = f"test {metric_name(own.metric)} {own.test.value:z.1f}"
            details.append(f"On {source} itself, {name} has {score}.")
    return f"Test {scores} at {name}{how}.", " ".join(details)


def _verdict(cell: ScoredCell) -> str:
    """Return a sentence on whether a probe transfers, which says what it is compared with."""
    metric, chance = metric_name(cell.metric), f"chance ({cell.chance():.1f})"
    if is_inverted(cell):
        return "The probe is inverted: it orders the examples the wrong way round."
    if cell.test.low > cell.chance():
        return f"The probe transfers: its {metric} is significantly above {chance}."
    if cell.chance() == 100:
        return "The target has one class, so it cannot show whether the probe transfers."
    if math.isnan(cell.test.low):
        return "The target has too few examples or groups to show whether the probe transfers."
    if ranks_rightly(cell):
        return (
            f"The probe's ranking transfers, but its {metric} is not significantly above {chance}."
        )
    return f"The probe is not shown to transfer: its {metric} is not significantly above {chance}."


def transfer_caveats(runs: ComparableRuns, choice: VariantChoice) -> Iterator[str]:
    """Yield what else a reader must know: other variants that are inverted, or that do better."""
    best, name = choice.best, runs.variant_names(choice.best)
    if best.note:
        yield f"Note on {name}: {best.note}."
    if others := [c for c in choice.comparison.cells if c is not best and is_inverted(c)]:
        also = "also " if is_inverted(best) else ""
        yield f"Probes are {also}inverted at {runs.variant_names(*others)}."
    if choice.better and not best.under_trained:
        yield (
            f"The score is significantly higher at {runs.variant_names(*choice.better)} than at "
            f"{name}, but choosing by that would use the target's labels."
        )
    if best.under_trained:
        yield "The source's probes may be under-trained."
