"""Words the conclusions of the analysis, claiming no more than the tests support."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from layerprobe.analysis.choice import VariantChoice
from layerprobe.report.comparable_runs import ComparableRuns, EncoderComparison, has_clear_best
from layerprobe.report.phrases import control_name, counted, listed, metric_name, with_interval
from layerprobe.report.transfer_findings import describe_transfer, transfer_caveats

_UNDEFINED = "A correlation with constant scores has no value."
_UNDEFINED_ON_TARGET = "The variant that the source's dev data prefers has none on this target."
_NO_EXAMPLE_RESULTS = "No test is possible, as mteb gives no per-example results."


class Finding(NamedTuple):
    """A conclusion about one encoder on one task, or about all encoders if `encoder` is empty."""

    task: str
    encoder: str
    headline: str
    details: str = ""
    caveats: tuple[str, ...] = ()
    positive: bool = False
    """Whether it names a best variant or a winning encoder."""
    warnings: tuple[str, ...] = ()
    """The run's saved warnings. Those about a task's data go with its last finding."""


def findings(runs: ComparableRuns) -> list[Finding]:
    """Return the findings task by task: first between the encoders, then for each of them."""
    found = []
    for task in runs.tasks:
        if comparison := runs.encoder_comparisons.get(task):
            found.append(_describe_encoders(runs, task, comparison))
        for label in [label for of_task, label in runs.variants if of_task == task]:
            encoder = runs.encoder_names[label] if len(runs.encoder_names) > 1 else ""
            choice, is_transfer = runs.choices.get((task, label)), "transfer" in runs.tasks[task]
            if choice and is_transfer:
                caveats = (*transfer_caveats(runs, choice), *_control_caveats(runs, choice, "It"))
                finding = Finding(task, encoder, *describe_transfer(runs, choice), caveats)
            elif is_transfer:
                finding = Finding(task, encoder, "No score is defined.", _UNDEFINED_ON_TARGET)
            elif choice:
                headline, details = _describe_choice(runs, choice)
                caveats = tuple(_caveats(runs, choice))
                finding = Finding(task, encoder, headline, details, caveats, has_clear_best(choice))
            else:
                finding = Finding(task, encoder, "No score is defined.", _UNDEFINED)
            found.append(finding._replace(warnings=tuple(runs.warnings_of(task, label))))
        found[-1] = found[-1]._replace(warnings=(*found[-1].warnings, *runs.warnings_of(task, "")))
    return found


def overview(runs: ComparableRuns) -> list[str]:
    """Return a line or two that sum up the findings, if there are three tasks or more."""
    tasks = [task for task, about in runs.tasks.items() if "transfer" not in about]
    if len(tasks) < 3:
        return []
    lines = []
    for label, name in runs.encoder_names.items():
        choices = [
            choice
            for (task, encoder), choice in runs.choices.items()
            if task in tasks
            if encoder == label and choice.on_dev and len(choice.comparison.cells) > 1
        ]
        if choices:
            clear = sum(map(has_clear_best, choices))
            lines.append(
                f"For {name}, a best variant stands out on {clear} of "
                f"{counted(len(choices), 'task')} with validation data."
            )
    if comparisons := [found for task, found in runs.encoder_comparisons.items() if task in tasks]:
        wins = Counter(
            comparison.leader.encoder for comparison in comparisons if comparison.has_winner
        )
        clauses = [f"{runs.encoder_names[label]} wins {n}" for label, n in wins.most_common()]
        if undecided := len(comparisons) - wins.total():
            clauses.append(f"{undecided} {'has' if undecided == 1 else 'have'} no clear winner")
        lines.append(f"Of {counted(len(comparisons), 'shared task')}, {listed(clauses)}.")
    return lines


def general_warnings(runs: ComparableRuns) -> list[str]:
    """Return the warnings that belong to no one task, such as those about an encoder's weights."""
    return [warning.text for warning in runs.warnings if not warning.task]


def as_paragraphs(runs: ComparableRuns) -> list[str]:
    """Return each finding as plain text with its warnings, and then the general warnings."""
    paragraphs = []
    for finding in findings(runs):
        where = ", ".join(filter(None, [runs.task_name(finding.task), finding.encoder]))
        text = " ".join([f"{where}:", finding.headline, finding.details, *finding.caveats])
        paragraphs.append("\n  Warning: ".join([text.rstrip(), *finding.warnings]))
    return paragraphs + [f"Warning: {text}" for text in general_warnings(runs)]


def _capitalised(text: str) -> str:
    """Capitalise a leading 'layer'. A variant's own name, such as avg:1+12, keeps its case."""
    return text[0].upper() + text[1:] if text.startswith(("layer ", "layers ")) else text


def _describe_choice(runs: ComparableRuns, choice: VariantChoice) -> tuple[str, str]:
    """Return the headline and the details of the finding for one encoder on one task."""
    best, cells = choice.best, choice.comparison.cells
    name, score = runs.variant_names(best), f"{metric_name(best.metric)} {with_interval(best.test)}"
    if len(cells) == 1:
        return f"Only {name} has a score.", f"Test {score}."
    all_numbered = all(cell.layers.isdecimal() for cell in cells)
    one_pooling = len({cell.pooling for cell in cells}) == 1
    noun = "layer" if all_numbered and one_pooling else "variant"
    values = [cell.test.value for cell in cells]
    spread = f"Test {metric_name(best.metric)} runs from {min(values):z.1f} to {max(values):z.1f}"
    if best.lacks_example_results:
        if choice.on_dev:
            return _NO_EXAMPLE_RESULTS, f"{spread}. Dev prefers {name}: test {score}."
        return _NO_EXAMPLE_RESULTS, f"{spread}. {_why_no_dev(choice)}, so no {noun} is chosen."
    if not choice.testable:
        return (
            "No test is possible.",
            f"{spread}, but the test set is too small for intervals.",
        )
    if choice.worse and not choice.above_chance:
        return f"No {noun} is named the best.", f"{spread}."
    if choice.worse and best.under_trained:
        return f"No {noun} is named the best, as the probes may be under-trained.", (
            f"{spread}. Dev prefers {name}: test {score}."
        )
    if not choice.on_dev:
        headline = f"{_why_no_dev(choice)}, so no {noun} is chosen."
        if not choice.stands_out:
            return headline, f"{spread}, and none of the {len(cells)} stands out."
        details = f"The top score is that of {name}: {score}. Picking on test flatters it."
        return headline, f"{details} {_describe_others(runs, choice, noun)}"
    if not choice.stands_out:
        headline = "Dev finds no best {}." if choice.better else "No {} stands out."
        return headline.format(noun), (
            f"{spread}, and the {noun} that dev prefers is not clearly better than any other."
        )
    details = f"Test {score}. {_describe_others(runs, choice, noun)}"
    if equal_on_dev := [cell for cell in cells if cell is not best and cell.dev == best.dev]:
        others = runs.variant_names(*equal_on_dev)
        details += f" It shares its dev score with {others}, and is only the first."
    if choice.held_out is not None:
        details += (
            " This task is cross-validated, so the choice saw the test rows; choosing anew inside "
            f"each fold gives {choice.held_out:z.1f}."
        )
    return f"{_capitalised(name)} is best (chosen on validation data).", details


def _why_no_dev(choice: VariantChoice) -> str:
    return "No dev score is defined" if choice.best.dev_metric else "There is no dev data"


def _describe_others(runs: ComparableRuns, choice: VariantChoice, noun: str) -> str:
    """Return a sentence on how the other variants compare with the chosen one."""
    several_worse = len(choice.worse) > 1
    if not choice.tied and not choice.better:
        return f"It is clearly better than {'every' if several_worse else 'the'} other {noun}."
    worse = f"{counted(len(choice.worse), noun)} {'are' if several_worse else 'is'} clearly worse."
    if not choice.tied:
        return worse
    tied, verb = runs.variant_names(*choice.tied), "are" if len(choice.tied) > 1 else "is"
    return f"{_capitalised(tied)} {verb} not significantly different; {worse}"


def _caveats(runs: ComparableRuns, choice: VariantChoice) -> Iterator[str]:
    """Yield a sentence for each reason to doubt the chosen variant's score."""
    best = choice.best
    named_in_headline = has_clear_best(choice) or len(choice.comparison.cells) == 1
    if named_in_headline:
        who = "It"
    elif choice.on_dev:
        who = "Dev's pick"
    else:
        who = "The top one"
    if not choice.above_chance:
        yield f"{who} scores {best.test.value:z.1f}, no better than chance ({best.chance():.1f})."
    if named_in_headline and best.note:
        yield f"Note: {best.note}."
    if choice.better and not best.under_trained:
        named = runs.variant_names(*choice.better) if choice.stands_out else "another variant"
        yield f"Dev and test disagree: on test, {named} clearly beat the one that dev prefers."
    yield from _control_caveats(runs, choice, who)


def _control_caveats(runs: ComparableRuns, choice: VariantChoice, who: str) -> Iterator[str]:
    """Yield a sentence on the controls that the chosen variant, called `who`, fails to beat."""
    gaps = runs.control_gaps[choice.best.task, choice.best.encoder]
    unbeaten = [
        f"{control_name(name)} ({choice.best.controls[name].value:z.1f})"
        for name, gap in gaps.items()
        if not (gap.value if choice.best.lacks_example_results else gap.low) > 0
    ]
    if unbeaten:
        yield f"{who} does not do clearly better than {listed(unbeaten, 'or')}."


def _describe_encoders(runs: ComparableRuns, task: str, comparison: EncoderComparison) -> Finding:
    """Return the finding on which encoder is best at a task."""
    leader = runs.encoder_names[comparison.leader.encoder]
    how = "at its variant chosen on dev" if comparison.on_dev else "at its top test score"
    if comparison.leader.lacks_example_results:
        return Finding(task, "", _NO_EXAMPLE_RESULTS, f"With each {how}, {leader} scores highest.")
    if comparison.has_winner:
        second = min(comparison.gaps, key=lambda cell: comparison.gaps[cell].value)
        rest = ", and the rest by more" if len(comparison.gaps) > 1 else ""
        details = (
            f"With each encoder {how}, it leads {runs.encoder_names[second.encoder]} by "
            f"{with_interval(comparison.gaps[second])}{rest}."
        )
        return Finding(task, "", f"{leader} wins.", details, positive=True)
    if comparison.leader.under_trained:
        return Finding(task, "", "No encoder is named the winner.", "Probes may be under-trained.")
    if not comparison.leader.beats_chance():
        return Finding(task, "", "No encoder wins.", "None scores better than chance.")
    gaps = {runs.encoder_names[cell.encoder]: gap for cell, gap in comparison.gaps.items()}
    tied = [name for name, gap in gaps.items() if not gap.significant]
    behind = [name for name, gap in gaps.items() if gap.significant]
    details = f"With each {how}, {leader} is not significantly different from {listed(tied, 'or')}."
    if behind:
        details += f" It is clearly ahead of {listed(behind)}."
    return Finding(task, "", "No encoder wins clearly.", details)
