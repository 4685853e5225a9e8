"""Words the finding on a probe that is tested on another table than it was trained on."""

from collections.abc import Iterator

from layerprobe.analysis.choice import VariantChoice
from layerprobe.analysis.inversion import direction_metric, is_inverted, ranks_rightly
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.phrases import counted, metric_name, with_interval


def describe_transfer(runs: ComparableRuns, choice: VariantChoice) -> tuple[str, str]:
    """Return the headline and the details of the finding for one encoder on one target."""
    best, transfer = choice.best, choice.best.transfer
    assert transfer is not None
    name, direction = runs.variant_names(best), direction_metric(best)
    metrics = dict.fromkeys(filter(None, [best.metric, direction]))
    scores = ", ".join(f"{metric_name(m)} {with_interval(best.scores[m])}" for m in metrics)
    limit = runs.tasks[best.task]["limit"]
    rows = f"up to {counted(limit, 'row')}" if limit else "all rows"
    if transfer.rows == "test":
        rows += " of the test split"
    details = [f"On {rows} of {transfer.target}: {scores}."]
    for own in runs.variants.get((transfer.source, best.encoder), []):
        if (own.layers, own.pooling) == (best.layers, best.pooling):
            details.append(
                f"On the source itself: {metric_name(own.metric)} {own.test.value:z.1f}."
            )
    if len(choice.comparison.cells) > 1:
        details.append("The source's validation data chose this variant.")
    if is_inverted(best):
        headline = f"The probe is inverted at {name}."
        details.insert(0, "It orders the target's examples the wrong way round.")
    elif best.test.low > best.chance():
        headline = f"The probe transfers at {name}."
    elif best.chance() == 100:  # the target has one class
        headline = f"The target cannot show whether the probe transfers at {name}."
    elif ranks_rightly(best):
        headline = (
            f"The probe's ranking transfers at {name}, but its {metric_name(best.metric)} is not "
            "clearly above chance."
        )
    else:
        headline = f"The probe does not clearly transfer at {name}."
    return headline, " ".join(details)


def transfer_caveats(runs: ComparableRuns, choice: VariantChoice) -> Iterator[str]:
    """Yield what else a reader must know: other variants that are inverted, or that do better."""
    best = choice.best
    if best.note:
        yield f"Note: {best.note}."
    if others := [c for c in choice.comparison.cells if c is not best and is_inverted(c)]:
        also = "also " if is_inverted(best) else ""
        yield f"It is {also}inverted at {runs.variant_names(*others)}."
    if choice.better and not best.under_trained:
        yield (
            f"The score on the target is clearly higher at {runs.variant_names(*choice.better)}, "
            "but to choose by that would use its labels."
        )
    if best.under_trained:
        yield "The source's probes may be under-trained."
