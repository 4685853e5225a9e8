"""Words the conclusions of the analysis, claiming no more than the tests support."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from layerprobe.analysis.cells import ScoredCell
from layerprobe.analysis.choice import VariantChoice
from layerprobe.metrics.measure import Measure
from layerprobe.report.comparable_runs import ComparableRuns, EncoderComparison, has_clear_best
from layerprobe.report.phrases import (
    control_name,
    counted,
    listed,
    metric_name,
    variant_noun,
    with_interval,
)
from layerprobe.report.transfer_findings import describe_transfer, transfer_caveats

_UNDEFINED = "A correlation with constant scores has no value."
_UNDEFINED_ON_TARGET = "The variant chosen on the source's validation data has none on this target."
_NO_EXAMPLE_RESULTS = "No test is possible, as mteb gives no per-example results."
_TOO_FEW_EXAMPLES = "No test is possible, as the test set has too few examples or groups."
_BEATS = "is significantly better than"
_LONGEST_LIST = 100  # characters
_MOST_ENCODERS = 3


class Finding(NamedTuple):
    """A conclusion about one encoder on one task, or about all encoders if `encoder` is empty."""

    task: str
    encoder: str
    headline: str
    """The score to quote, with its interval and its variant."""
    details: str = ""
    """How that compares with the other variants or encoders, and with the controls."""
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
            found.append(_encoders_finding(runs, task, comparison))
        for label in [label for of_task, label in runs.variants if of_task == task]:
            encoder = runs.encoder_names[label] if len(runs.encoder_names) > 1 else ""
            if choice := runs.choices.get((task, label)):
                finding = _choice_finding(runs, choice)
            else:
                why = _UNDEFINED_ON_TARGET if "transfer" in runs.tasks[task] else _UNDEFINED
                finding = Finding(task, "", "No score is defined.", why)
            warnings = tuple(runs.warnings_of(task, label))
            found.append(finding._replace(encoder=encoder, warnings=warnings))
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
            clear = sum(map(_is_best, choices))
            noun = variant_noun([cell for choice in choices for cell in choice.comparison.cells])
            lines.append(
                f"For {name}, a best {noun} stands out on {clear} of "
                f"{counted(len(choices), 'task')} with validation data."
            )
    if comparisons := [found for task, found in runs.encoder_comparisons.items() if task in tasks]:
        wins = Counter(
            comparison.leader.encoder for comparison in comparisons if comparison.has_winner
        )
        clauses = [f"{runs.encoder_names[label]} wins {n}" for label, n in wins.most_common()]
        if undecided := len(comparisons) - wins.total():
            clauses.append(f"there is no winner on {undecided}")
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
        text = " ".join(
            filter(None, [f"{where}:", finding.headline, finding.details, *finding.caveats])
        )
        paragraphs.append("\n  Warning: ".join([text, *finding.warnings]))
    return paragraphs + [f"Warning: {text}" for text in general_warnings(runs)]


def _choice_finding(runs: ComparableRuns, choice: VariantChoice) -> Finding:
    """Return the finding for one encoder on one task: the score to quote, then the verdict."""
    best = choice.best
    beaten, unbeaten = _control_sentences(runs, choice)
    if best.transfer:
        headline, details = describe_transfer(runs, choice)
        caveats = list(transfer_caveats(runs, choice))
    else:
        headline, sentences = _headline_and_verdict(runs, choice)
        details = " ".join([*sentences, *_seed_sentences(runs, best)])
        caveats = list(_caveats(runs, choice))
    positive = not best.transfer and _is_best(choice)
    details = " ".join([details, *beaten]).strip()
    return Finding(best.task, "", headline, details, (*caveats, *unbeaten), positive)


def _is_best(choice: VariantChoice) -> bool:
    """Return whether a finding calls the chosen variant best: it stands out, and none beats it."""
    return has_clear_best(choice) and not choice.better


def _headline_and_verdict(runs: ComparableRuns, choice: VariantChoice) -> tuple[str, list[str]]:
    """Return a sentence with the score to quote, and those that compare it with other variants."""
    best, cells = choice.best, choice.comparison.cells
    name, noun = runs.variant_names(best), variant_noun(cells)
    score = f"Test {metric_name(best.metric)} {with_interval(best.test)} at {name}"
    if len(cells) == 1:
        return f"{score}, the only {noun} with a score.", []
    verdict = _verdict(runs, choice)
    if not choice.on_dev:
        why = "No validation score is defined" if best.dev_metric else "There is no validation data"
        caution = f"{why}, so no {noun} is chosen, and the highest test score is optimistic."
        return f"{score}, the highest of {counted(len(cells), noun)}.", [caution, verdict]
    role = "best" if _is_best(choice) else "chosen"
    how = "which is best (chosen on validation data)"
    if not _is_best(choice):
        how = "chosen on validation data"
    if choice.in_folds is None or choice.in_folds.chosen == [best]:
        return f"{score}, {how}.", [verdict]
    # One fold's validation rows are another's test rows, so the choice over all folds saw them.
    headline = (
        f"Test {metric_name(best.metric)} {with_interval(choice.in_folds.test)} with each "
        f"cross-validation fold choosing its own {noun}: "
        f"{_some_variants(runs, choice.in_folds.chosen, noun)}."
    )
    overall = (
        f"Over all folds, {name} is {role} on validation data; its {best.test.value:z.1f} is "
        "optimistic, as that choice saw the test rows."
    )
    return headline, [overall, verdict]


def _verdict(runs: ComparableRuns, choice: VariantChoice) -> str:
    """Return how the other variants compare with the chosen one, or why that cannot be said."""
    best, cells = choice.best, choice.comparison.cells
    name, noun = runs.variant_names(best), variant_noun(cells)
    if choice.stands_out:
        return _describe_others(runs, choice)
    if best.lacks_example_results:
        verdict = _NO_EXAMPLE_RESULTS
    elif not choice.testable:
        verdict = _TOO_FEW_EXAMPLES
    elif best.under_trained and (choice.worse or choice.better):
        verdict = f"No {noun} is called best, as the probes may be under-trained."
    elif choice.worse:  # but it is no better than chance, as a caveat says
        verdict = f"No {noun} is called best."
    elif choice.better:
        verdict = f"The validation data finds no best {noun}."
    else:
        verdict = f"No {noun} stands out: none is significantly different from {name}."
    lowest, highest = (pick(cells, key=lambda cell: cell.test.value) for pick in (min, max))
    if f"{lowest.test.value:z.1f}" == f"{highest.test.value:z.1f}":
        return f"{verdict} Every {noun} scores {best.test.value:z.1f}."
    return f"{verdict} Scores run from {_score_at(runs, lowest)} to {_score_at(runs, highest)}."


def _describe_others(runs: ComparableRuns, choice: VariantChoice) -> str:
    """Return a sentence on the variants that are level with the chosen one, and those below it."""
    name, noun = runs.variant_names(choice.best), variant_noun(choice.comparison.cells)
    if not choice.tied:
        others = counted(len(choice.worse), f"other {noun}")
        if len(choice.worse) == 1:
            others = runs.variant_names(*choice.worse)
        elif not choice.better:
            others = f"every other {noun}"
        return f"{_capitalised(name)} is significantly better than {others}."
    tied = _capitalised(_some_variants(runs, choice.tied, noun))
    return (
        f"{tied} {_be(choice.tied)} not significantly different from {name}; "
        f"{counted(len(choice.worse), noun)} {_be(choice.worse)} significantly worse."
    )


def _seed_sentences(runs: ComparableRuns, cell: ScoredCell) -> list[str]:
    """Return a sentence on a variant's scores over several seeds, if it has them."""
    mean, deviation = (
        cell.scores.get(Measure(cell.metric, over_seeds=what).name) for what in ("mean", "sd")
    )
    if mean is None or deviation is None or math.isnan(mean.value):
        return []
    return [
        f"Over the seeds, {runs.variant_names(cell)} averages {mean.value:z.1f} "
        f"(standard deviation {deviation.value:.1f})."
    ]


def _caveats(runs: ComparableRuns, choice: VariantChoice) -> Iterator[str]:
    """Yield a sentence for each reason to doubt the chosen variant, apart from its controls."""
    best, cells = choice.best, choice.comparison.cells
    name, noun = runs.variant_names(best), variant_noun(cells)
    if not choice.above_chance:
        yield f"{_capitalised(name)} is no better than chance ({best.chance():.1f})."
    elif best.test.low <= best.chance():
        yield f"{_capitalised(name)} is not significantly above chance ({best.chance():.1f})."
    if best.note:
        yield f"Note on {name}: {best.note}."
    if choice.better and not best.under_trained:
        yield (
            f"Validation and test data disagree: on test, "
            f"{_some_variants(runs, choice.better, noun)} {_be(choice.better)} significantly "
            f"better than {name}."
        )
    equal = [cell for cell in cells if cell is not best and cell.dev == best.dev]
    if equal and has_clear_best(choice):
        yield (
            f"On validation data {name} ties with {_some_variants(runs, equal, noun)}, and is "
            "chosen only because it comes first."
        )


def _control_sentences(runs: ComparableRuns, choice: VariantChoice) -> tuple[list[str], list[str]]:
    """Return the sentences on the controls that the chosen variant beats, and on the others."""
    best = choice.best
    by_verdict: dict[str, list[str]] = defaultdict(list)
    for control, gap in runs.control_gaps[best.task, best.encoder].items():
        if math.isnan(gap.low):
            verdict = "" if gap.value > 0 else "scores no higher than"
        elif best.under_trained:  # training alone can open a gap
            verdict = "" if gap.low > 0 else "is not significantly better than"
        elif gap.significant:
            verdict = _BEATS if gap.value > 0 else "is significantly worse than"
        else:
            verdict = "is not significantly better than"
        if verdict:
            score = best.controls[control].value
            by_verdict[verdict].append(f"{control_name(control)} ({score:z.1f})")
    name = _capitalised(runs.variant_names(best))
    beaten, unbeaten = [], []
    for verdict, controls in by_verdict.items():
        if verdict == _BEATS:
            beaten.append(f"{name} {verdict} {listed(controls)}.")
        else:
            last = "and" if "worse" in verdict else "or"
            unbeaten.append(f"{name} {verdict} {listed(controls, last)}.")
    return beaten, unbeaten


def _encoders_finding(runs: ComparableRuns, task: str, comparison: EncoderComparison) -> Finding:
    """Return the finding on which encoder is best at a task."""
    leader = comparison.leader
    headline = (
        f"Test {metric_name(leader.metric)} {with_interval(leader.test)} for "
        f"{runs.encoder_names[leader.encoder]} at {runs.variant_names(leader)}, the highest of "
        f"{counted(len(comparison.gaps) + 1, 'encoder')}."
    )
    choices = [runs.choices[task, cell.encoder] for cell in (leader, *comparison.gaps)]
    caveats = []
    if any(not choice.on_dev and len(choice.comparison.cells) > 1 for choice in choices):
        caveats.append("Without validation data, an encoder's highest test score counts.")
    if any(choice.in_folds and choice.in_folds.chosen != [choice.best] for choice in choices):
        caveats.append(
            "Under cross-validation these scores are optimistic; quote each encoder's own finding."
        )
    verdict = _encoders_verdict(runs, comparison)
    return Finding(task, "", headline, verdict, tuple(caveats), comparison.has_winner)


def _encoders_verdict(runs: ComparableRuns, comparison: EncoderComparison) -> str:
    """Return how the encoder with the highest score compares with the others, each by its name."""
    leader, gaps = comparison.leader, comparison.gaps
    name = runs.encoder_names[leader.encoder]
    others = sorted(gaps, key=lambda cell: gaps[cell].value)

    def with_scores(cells: Sequence[ScoredCell]) -> list[str]:
        named = [f"{runs.encoder_names[c.encoder]} ({_score_at(runs, c)})" for c in cells]
        if len(named) > _MOST_ENCODERS + 1:
            named[_MOST_ENCODERS:] = [f"{len(named) - _MOST_ENCODERS} other encoders"]
        return named

    (second,) = with_scores(others[:1])
    if leader.lacks_example_results:
        return f"{_NO_EXAMPLE_RESULTS} Next is {second}."
    if all(math.isnan(gap.low) for gap in gaps.values()):
        return f"{_TOO_FEW_EXAMPLES} Next is {second}."
    if comparison.has_winner:
        rest = ", and than the rest by at least as much" if len(others) > 1 else ""
        lead = with_interval(gaps[others[0]])
        return f"{name} wins: it is significantly better than {second} by {lead}{rest}."
    if leader.under_trained:
        return f"No encoder is called best, as the probes may be under-trained. Next is {second}."
    if not leader.beats_chance():
        return f"No encoder wins: none is better than chance ({leader.chance():.1f})."
    tied = with_scores([cell for cell in others if not gaps[cell].significant])
    verdict = f"No encoder wins: {name} is not significantly different from {listed(tied, 'or')}."
    if behind := with_scores([cell for cell in others if gaps[cell].significant]):
        verdict += f" {name} is significantly better than {listed(behind)}."
    return verdict


def _score_at(runs: ComparableRuns, cell: ScoredCell) -> str:
    return f"{cell.test.value:z.1f} at {runs.variant_names(cell)}"


def _some_variants(runs: ComparableRuns, cells: Sequence[ScoredCell], noun: str) -> str:
    """Name some variants, or only count them if their names would swamp the sentence."""
    names = runs.variant_names(*cells)
    return counted(len(cells), noun) if len(cells) > 1 and len(names) > _LONGEST_LIST else names


def _be(cells: Sequence[ScoredCell]) -> str:
    return "is" if len(cells) == 1 else "are"


def _capitalised(text: str) -> str:
    """Capitalise a leading 'layer'. A variant's own name, such as avg:1+12, keeps its case."""
    return text[0].upper() + text[1:] if text.startswith(("layer ", "layers ")) else text
