"""The conclusions, in sentences that claim no more than the tests support."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from layerprobe.analysis.choice import Choice
from layerprobe.report.comparable_runs import ComparableRuns, EncoderComparison, is_named
from layerprobe.report.phrases import control_name, counted, listed, metric_name, with_interval


class Finding(NamedTuple):
    """About one encoder on one task, or with no encoder, about them all."""

    task: str
    encoder: str
    headline: str
    details: str = ""
    cautions: tuple[str, ...] = ()
    positive: bool = False
    """It names a best variant or a winner."""
    warnings: tuple[str, ...] = ()
    """Saved with the run. Those about a task's data go with its last finding."""


def findings(study: ComparableRuns) -> list[Finding]:
    """Task by task."""
    found = []
    for task in study.tasks:
        if contest := study.contests.get(task):
            found.append(_of_contest(study, task, contest))
        for key in (key for key in study.groups if key[0] == task):
            encoder = study.encoders[key[1]] if len(study.encoders) > 1 else ""
            if choice := study.choices.get(key):
                headline, details = _of_choice(study, choice)
                cautions = tuple(_cautions(study, choice))
                finding = Finding(task, encoder, headline, details, cautions, is_named(choice))
            else:
                finding = Finding(task, encoder, "No score is defined.", _UNDEFINED)
            found.append(finding._replace(warnings=tuple(study.warnings_of(*key))))
        found[-1] = found[-1]._replace(warnings=(*found[-1].warnings, *study.warnings_of(task, "")))
    return found


_UNDEFINED = "A correlation with constant scores has no value."


def overview(study: ComparableRuns) -> list[str]:
    """The findings in a line or two, where there are too many to take in at a glance."""
    if len(study.tasks) < 3:
        return []
    lines = []
    for label, name in study.encoders.items():
        choices = [each for key, each in study.choices.items() if key[1] == label]
        if judged := [each for each in choices if each.on_dev and each.comparison.cells[1:]]:
            lines.append(
                f"For {name}, dev's choice is clearly better than at least one other variant on "
                f"{sum(map(is_named, judged))} of {counted(len(judged), 'task')} with dev data."
            )
    if study.contests:
        wins = Counter(each.leader.encoder for each in study.contests.values() if each.won)
        told = [f"{study.encoders[label]} wins {count}" for label, count in wins.most_common()]
        if undecided := len(study.contests) - wins.total():
            told.append(f"{undecided} {'has' if undecided == 1 else 'have'} no clear winner")
        lines.append(f"Of {counted(len(study.contests), 'shared task')}, {listed(told)}.")
    return lines


def general_warnings(study: ComparableRuns) -> list[str]:
    """The warnings that belong to no one task, such as those about an encoder's weights."""
    return [each.text for each in study.warnings if not each.task]


def as_paragraphs(study: ComparableRuns) -> list[str]:
    """Plain text for each finding, with a line for each of its warnings; then the general ones."""
    paragraphs = []
    for finding in findings(study):
        where = ", ".join(filter(None, [study.task_name(finding.task), finding.encoder]))
        text = " ".join([f"{where}:", finding.headline, finding.details, *finding.cautions])
        paragraphs.append("\n  Warning: ".join([text.rstrip(), *finding.warnings]))
    return paragraphs + [f"Warning: {text}" for text in general_warnings(study)]


def _sentence(text: str) -> str:
    """A variant's own name, such as avg:1+12, keeps its case."""
    return text[0].upper() + text[1:] if text.startswith(("layer ", "layers ")) else text


def _of_choice(study: ComparableRuns, choice: Choice) -> tuple[str, str]:
    best, cells = choice.best, choice.comparison.cells
    name, score = study.name(best), f"{metric_name(best.metric)} {with_interval(best.test)}"
    if len(cells) == 1:
        return f"Only {name} has a score.", f"Test {score}."
    noun = "layer" if all(each.layers.isdecimal() for each in cells) else "variant"
    noun = noun if len({each.pooling for each in cells}) == 1 else "variant"
    values = [each.test.value for each in cells]
    spread = f"Test {metric_name(best.metric)} runs from {min(values):z.1f} to {max(values):z.1f}"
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
        headline = f"{_no_dev(choice)}, so no {noun} is chosen."
        if not choice.stands_out:
            return headline, f"{spread}, and none of the {len(cells)} stands out."
        told = f"The top score is that of {name}: {score}. Picking on test flatters it."
        return headline, f"{told} {_company(study, choice, noun)}"
    if not choice.stands_out:
        headline = "Dev finds no best {}." if choice.better else "No {} stands out."
        return headline.format(noun), (
            f"{spread}, and the {noun} that dev prefers is not clearly better than any other."
        )
    told = f"Test {score}. {_company(study, choice, noun)}"
    if level := [each for each in cells if each is not best and each.dev == best.dev]:
        told += f" It shares its dev score with {study.name(*level)}, and is only the first."
    if choice.held_out is not None:
        told += (
            " This task is cross-validated, so the choice saw the test rows; choosing anew inside "
            f"each fold gives {choice.held_out:z.1f}."
        )
    return f"{_sentence(name)} is best on dev.", told


def _no_dev(choice: Choice) -> str:
    return "No dev score is defined" if choice.best.dev_metric else "There is no dev data"


def _company(study: ComparableRuns, choice: Choice, noun: str) -> str:
    if not choice.tied and not choice.better:
        return f"It is clearly better than {'every' if choice.worse[1:] else 'the'} other {noun}."
    worse = (
        f"{counted(len(choice.worse), noun)} {'are' if choice.worse[1:] else 'is'} clearly worse."
    )
    if not choice.tied:
        return worse
    return f"{_sentence(study.name(*choice.tied))} cannot be told from it; {worse}"


def _cautions(study: ComparableRuns, choice: Choice) -> Iterator[str]:
    best, alone = choice.best, is_named(choice) or len(choice.comparison.cells) == 1
    who = "It" if alone else "Dev's pick" if choice.on_dev else "The top one"
    if not choice.above_chance:
        yield f"{who} scores {best.test.value:z.1f}, no better than chance ({best.chance():.1f})."
    if alone and best.note:
        yield f"Note: {best.note}."
    if choice.better and not best.under_trained:
        named = study.name(*choice.better) if choice.stands_out else "another variant"
        yield f"Dev and test disagree: on test, {named} clearly beat the one that dev prefers."
    gaps = study.control_gaps[choice.best.task, choice.best.encoder]
    unbeaten = [
        f"{control_name(name)} ({choice.best.controls[name].value:z.1f})"
        for name, gap in gaps.items()
        if not gap.low > 0
    ]
    if unbeaten:
        yield f"{who} does not do clearly better than {listed(unbeaten, 'or')}."


def _of_contest(study: ComparableRuns, task: str, contest: EncoderComparison) -> Finding:
    leader = study.encoders[contest.leader.encoder]
    how = "at its variant chosen on dev" if contest.on_dev else "at its top test score"
    if contest.won:
        second, gap = min(contest.gaps.items(), key=lambda pair: pair[1].value)
        told = (
            f"With each encoder {how}, it leads {study.encoders[second.encoder]} by "
            f"{with_interval(gap)}{', and the rest by more' * (len(contest.gaps) > 1)}."
        )
        return Finding(task, "", f"{leader} wins.", told, positive=True)
    if contest.leader.under_trained:
        return Finding(task, "", "No encoder is named the winner.", "Probes may be under-trained.")
    if not contest.leader.beats_chance():
        return Finding(task, "", "No encoder wins.", "None scores better than chance.")
    names = {
        clear: [study.encoders[c.encoder] for c, gap in contest.gaps.items() if gap.clear == clear]
        for clear in (False, True)
    }
    told = f"With each {how}, {leader} cannot be told from {listed(names[False], 'or')}."
    if names[True]:
        told += f" It is clearly ahead of {listed(names[True])}."
    return Finding(task, "", "No encoder wins clearly.", told)
