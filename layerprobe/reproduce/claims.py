"""Judges the rankings that a paper states in prose, by paired tests on this run's predictions."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from layerprobe.analysis.cells import ScoredCell, scored_cells
from layerprobe.analysis.comparison import Gap, PairedTests
from layerprobe.core.errors import LayerprobeError
from layerprobe.datasets.catalogue import select_tasks
from layerprobe.metrics.measure import Measure
from layerprobe.metrics.predictions import from_frame
from layerprobe.metrics.resampling import Draws
from layerprobe.report.phrases import listed, metric_name, with_interval
from layerprobe.reproduce.paper import Paper, PaperClaim, PaperRow
from layerprobe.results.footnotes import task_marks
from layerprobe.results.reading import Run

Verdict = Literal["agrees", "disagrees", "cannot tell"]
VariantLabels = tuple[str, str, str]
"""The encoder, layers and pooling under which results.csv lists a row of the paper."""

_DATA_PROBLEMS = {
    "subsample": "the data is a subsample",
    "unofficial": "the data is not SentEval's own files",
    "synthetic": "the data is synthetic",
}


class JudgedClaim(NamedTuple):
    """What a run says of one claim, and why."""

    claim: PaperClaim
    verdict: Verdict
    reason: str


class _TaskOutcome(NamedTuple):
    """What one task says of a claim in one metric."""

    name: str
    holds: bool | None
    """None if it is not known."""
    evidence: str = ""
    """The gap that decides, if the rows were tested."""
    problem: str = ""
    """Why they were not."""


def judge_claims(
    paper: Paper, variants: Mapping[PaperRow, VariantLabels], runs: Mapping[str, Run]
) -> list[JudgedClaim]:
    """Judge each of a paper's claims.

    Args:
        paper: The paper, with the user's changes.
        variants: The labels of each row that ran.
        runs: The run of each protocol, under the name that the paper's tables give it.
    """
    cells = {
        (protocol, cell.task, (cell.encoder, cell.layers, cell.pooling)): cell
        for protocol, run in runs.items()
        for cell in scored_cells(run)
    }
    judged_claims = []
    for claim in paper.claims:
        systems, rivals = paper.claim_rows(claim)
        rows, protocol = [*systems, *rivals], paper.table(claim.table).protocol
        if problems := _problems_of_rows(paper, rows, variants):
            judged_claims.append(JudgedClaim(claim, "cannot tell", " ".join(problems)))
            continue
        outcomes = []
        for task in select_tasks(claim.tasks):
            found = {row.title: cells.get((protocol, task.name, variants[row])) for row in rows}
            metrics = paper.claim_metrics(task)
            for metric in metrics:
                name = metric_name(metric) if len(metrics) > 1 else task.name
                outcomes.append(_outcome(claim, name, metric, found))
        verdict, reason = _verdict(claim, outcomes)
        if changed := _changed_pins(paper, rows):
            reason += f" This run has {listed(f'{pin}={paper.option(pin)}' for pin in changed)}."
        judged_claims.append(JudgedClaim(claim, verdict, reason))
    return judged_claims


def _changed_pins(paper: Paper, rows: Sequence[PaperRow]) -> list[str]:
    encoders = {row.encoder for row in rows}
    return [pin for pin in paper.changed if pin.rpartition(":")[0] in encoders]


def _problems_of_rows(
    paper: Paper, rows: Sequence[PaperRow], variants: Mapping[PaperRow, VariantLabels]
) -> list[str]:
    """Return a sentence for each reason why some rows are not the paper's systems."""

    def names(some: Sequence[PaperRow]) -> str:
        if len(some) == len(rows) > 2:
            return f"all {len(rows)} systems"
        return listed(row.title for row in some)

    problems = []
    if stand_ins := [row for row in rows if row in variants and "=unofficial-" in variants[row][0]]:
        problems.append(f"Stand-in weights were used for {names(stand_ins)}.")
    if missing := [row for row in rows if row not in variants]:
        problems.append(f"Scores are missing for {names(missing)}.")
    # A choice that the paper leaves open may be made either way.
    left_open = [choice.pin for choice in paper.choices if not choice.stated]
    if changed := [pin for pin in _changed_pins(paper, rows) if pin not in left_open]:
        problems.append(f"--set changed {listed(changed)}, so these are not the paper's systems.")
    return problems


def _outcome(
    claim: PaperClaim, name: str, metric: str, found: Mapping[str, ScoredCell | None]
) -> _TaskOutcome:
    """Test a claim on one task. `found` has the cells of its systems, and then its rivals'."""
    cells = [cell for cell in found.values() if cell is not None and metric in cell.scores]
    if len(cells) < len(found):
        return _TaskOutcome(name, None, problem="scores are missing")
    mark = task_marks(cells[0].run.table)[cells[0].task]
    if problems := [text for word, text in _DATA_PROBLEMS.items() if word in mark]:
        return _TaskOutcome(name, None, problem=listed(problems))
    if any(cell.under_trained for cell in cells):
        return _TaskOutcome(name, None, problem="the probes may be under-trained")
    if any(math.isnan(cell.scores[metric].low) for cell in cells):
        return _TaskOutcome(name, None, problem="a score has no interval")
    try:
        draws = [_draws(cell, metric) for cell in cells]
    except LayerprobeError:
        return _TaskOutcome(name, None, problem="saved predictions are missing or damaged")
    # The claim named its systems before this run, so only their pairs need correcting for.
    titles, systems = list(found), range(len(claim.systems))
    tests = PairedTests(draws, systems)
    gaps = {
        titles[a]: {titles[b]: tests.gap(a, b) for b in range(len(systems), len(titles))}
        for a in systems
    }
    return _TaskOutcome(name, *_decide(claim, gaps))


def _draws(cell: ScoredCell, metric: str) -> Draws:
    if metric == cell.metric:
        return cell.draws()
    return Measure(metric).draws(from_frame(cell.predictions())["test"])


def _decide(claim: PaperClaim, gaps: Mapping[str, Mapping[str, Gap]]) -> tuple[bool | None, str]:
    """Return whether a claim holds given each system's gap to each rival, and the deciding gap.

    To be among the top k, a system must lead all but k - 1 rivals, so its k-th smallest lead
    decides. The claim holds if that lead's lower bound is above the margin for any system, and
    fails if its upper bound is below the margin for every system.
    """

    def deciding(end: str) -> tuple[Gap, str]:
        of_systems = []
        for system, own in gaps.items():
            rival = sorted(own, key=lambda title: getattr(own[title], end))[claim.top - 1]
            gap = own[rival]
            of_systems.append((gap, f"{system} minus {rival} is {with_interval(gap)}"))
        return max(of_systems, key=lambda found: getattr(found[0], end))

    gap, evidence = deciding("low")
    if gap.low > claim.margin:
        return True, evidence
    best_case, against = deciding("high")
    return (False, against) if best_case.high < claim.margin else (None, evidence)


def _verdict(claim: PaperClaim, outcomes: Sequence[_TaskOutcome]) -> tuple[Verdict, str]:
    """Return the verdict that would stand however the open cases fell, and its reason."""
    needed = claim.at_least or len(outcomes)
    held = sum(outcome.holds is True for outcome in outcomes)
    failed = sum(outcome.holds is False for outcome in outcomes)
    verdict: Verdict = "cannot tell"
    if held >= needed:
        verdict = "agrees"
    elif len(outcomes) - failed < needed:
        verdict = "disagrees"
    sentences = []
    if len(outcomes) > 1 and any(outcome.evidence for outcome in outcomes):
        sentences.append(
            f"Of {len(outcomes)} cases it holds in {held} and fails in {failed}; it needs {needed}."
        )
    words = {True: "Holds", False: "Fails", None: "Too close to tell"}
    untested: dict[str, list[str]] = {}
    for outcome in outcomes:
        if outcome.problem:
            untested.setdefault(outcome.problem, []).append(outcome.name)
        else:
            sentences.append(f"{words[outcome.holds]} on {outcome.name}: {outcome.evidence}.")
    sentences += [f"Not tested on {listed(names)}: {why}." for why, names in untested.items()]
    return verdict, " ".join(sentences)
