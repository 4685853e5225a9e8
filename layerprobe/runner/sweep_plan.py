"""Holds the plan of a sweep: its cells, grouped by encoder and by task."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from layerprobe.core.errors import LayerprobeError
from layerprobe.cost.estimate import Estimate
from layerprobe.cost.probing import PendingCells, ProbingCost
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.evaluation.kind import TaskKind
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.variants import Vectorizer
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.job import ExtractionJob, Needs, keep_for
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import Cell, TransferInfo
from layerprobe.results.folder import RunFolder
from layerprobe.runner.entries import EncoderEntry


@dataclass(frozen=True)
class TaskPlan:
    """One encoder's cells on one task."""

    examples: Examples
    corpus: Corpus
    protocol: Protocol
    """The same for every plan of this task in a sweep."""
    cells: dict[Variant, Cell]
    pending: list[Variant]
    """Those without a saved result, here or on one of the `targets`."""
    seed: int
    role: str = ""
    """As in `Cell`."""
    targets: Sequence["TaskPlan"] = ()
    """The plans of the cells in which its probes are tested on the tables of `--test-on`."""
    saved: Collection[Variant] = ()
    """Those whose own result is saved, if it has targets. They may be pending for the targets."""
    transfer: TransferInfo | None = None
    """Its source and target, if it is one of another plan's `targets`."""
    selection: Corpus | None = None
    """The rows of `corpus` that a cell without a fitted pooling uses, if it does not use all."""
    reads_selection: bool = False
    """Whether its pending cells read the part of the `selection`, and not that of `corpus`."""

    @property
    def corpus_to_read(self) -> Corpus:
        """The text whose part its pending cells read."""
        return self.selection if self.reads_selection and self.selection else self.corpus

    @property
    def kind(self) -> TaskKind:
        """The record of the task's kind, as any control has changed it."""
        return task_kind(self.examples.task)

    @property
    def ignores_protocol(self) -> bool:
        """Whether the task is the user's own, and nothing is trained on it here or elsewhere."""
        return self.examples.origin == "own" and not (self.kind.trains or self.kind.scored_by)

    @property
    def vectorize(self) -> Vectorizer | None:
        """What computes its vectors from the text, if it is a control that needs no encoder."""
        return CONTROLS[self.role].vectorize if self.role in CONTROLS else None

    @property
    def reads_store(self) -> bool:
        """Whether its scores depend on the encoder's activations."""
        return self.kind.uses_vectors and self.vectorize is None

    @property
    def needs(self) -> Needs:
        """What its own unfinished cells need from the store."""
        if not (self.pending and self.reads_store):
            return []
        return [(corpus, self.pending) for corpus in self.corpus_to_read.with_others]

    @property
    def with_targets(self) -> list["TaskPlan"]:
        """The plan itself, and then those of its targets."""
        return [self, *self.targets]

    @property
    def unsaved_count(self) -> int:
        """The number of its cells, and of those on its targets, that have yet to be saved."""
        return sum(v not in plan.saved for plan in self.with_targets for v in plan.pending)

    def afresh(self, folder: RunFolder) -> "TaskPlan":
        """Return the plan with just that pending which the folder now lacks."""
        targets = [target.afresh(folder) for target in self.targets]
        saved = {variant for variant, cell in self.cells.items() if folder.result(cell)}
        for_targets = {variant for target in targets for variant in target.pending}
        pending = [v for v in self.cells if v not in saved or v in for_targets]
        return replace(self, pending=pending, targets=targets, saved=saved)


@dataclass(frozen=True)
class EncoderPlan:
    """One encoder's share of a sweep."""

    entry: EncoderEntry
    """The first that names this encoder. Its `encoder` and `settings` open it again elsewhere."""
    task_plans: list[TaskPlan]

    @property
    def extractor(self) -> Extractor:
        """The encoder with its store."""
        return self.entry.extractor

    @property
    def all_plans(self) -> list[TaskPlan]:
        """Its task plans, each followed by those of its targets."""
        return [plan for task_plan in self.task_plans for plan in task_plan.with_targets]

    @property
    def needs(self) -> Needs:
        """What its unfinished cells need from the store."""
        return [need for plan in self.all_plans for need in plan.needs]

    @property
    def main_plans(self) -> list[TaskPlan]:
        """The plans of the results themselves, without those of controls and further seeds."""
        return [plan for plan in self.all_plans if not plan.role]

    def stored_texts(self, task_plan: TaskPlan) -> dict[str, Corpus]:
        """Return the texts whose counts and warnings go with a task's scores, by their names.

        A selection of rows stands in for a whole text that the store lacks.
        """
        texts = {corpus.name: corpus for corpus in task_plan.corpus.with_others}
        if task_plan.selection and not self.extractor.part(task_plan.corpus).summary():
            texts[task_plan.corpus.name] = task_plan.selection
        return texts


@dataclass(frozen=True)
class SweepPlan:
    """Everything that a sweep will do."""

    encoder_plans: list[EncoderPlan]
    kept_protocol: Protocol | None
    """As `ProtocolChoice.kept`. Each task plan has the protocol that scores it."""
    settings: Settings
    """The first entry's. Entries differ only in how they open and pool their encoders."""
    keep: str | None
    """'tokens' or 'pooled'; None only if there is nothing to do, and so nothing to choose."""
    folder: RunFolder
    entries: Sequence[EncoderEntry]
    failures: dict[str, str]
    """Why each task that has failed so far did."""

    def raise_failures(self) -> None:
        """Raise an error that lists the tasks that failed, if any did."""
        if self.failures:
            reasons = "".join(f"\n- {task}: {reason}" for task, reason in self.failures.items())
            raise LayerprobeError(
                f"{len(self.failures)} task(s) failed. The rest are in {self.folder.path}.{reasons}"
            )

    @property
    def has_work(self) -> bool:
        """Whether any cell was unfinished when it was planned."""
        return any(plan.pending for plan in all_task_plans(self.encoder_plans))

    @property
    def given_names(self) -> dict[str, str]:
        """The names that `@name=` gave to encoders, by label. Of two, the first counts."""
        entries = [*self.entries, *(plan.entry for plan in self.encoder_plans)]
        return {entry.label: entry.given_name for entry in reversed(entries) if entry.given_name}

    @property
    def cells(self) -> list[Cell]:
        """All the cells, finished or not."""
        plans = [plan for encoder_plan in self.encoder_plans for plan in encoder_plan.all_plans]
        return [cell for plan in plans for cell in plan.cells.values()]

    @property
    def protocols(self) -> list[Protocol]:
        """The protocols that score its tasks, each once."""
        return list(dict.fromkeys(plan.protocol for plan in all_task_plans(self.encoder_plans)))

    def job(self, encoder_plan: EncoderPlan, needs: Needs) -> ExtractionJob:
        """Return the extraction that gives `needs`."""
        extractor = encoder_plan.extractor
        tasks = {
            corpus.name: plan.examples
            for plan in encoder_plan.main_plans
            for corpus in [*plan.corpus.with_others, plan.corpus_to_read]
        }
        return ExtractionJob(extractor, needs, keep_for(extractor, self.keep or "tokens"), tasks)

    def estimate(self, encoder_plans: Sequence[EncoderPlan]) -> Estimate:
        """Return the cost of what these encoders still have to do."""
        pending = [_pending_cells(plan) for plan in all_task_plans(encoder_plans) if plan.pending]
        plans = [plan for plan in all_task_plans(self.encoder_plans) if not plan.ignores_protocol]
        names = list(dict.fromkeys(plan.protocol.name for plan in plans))
        probing = ProbingCost(pending, len(self.cells), names, self.folder, self.settings)
        jobs = [self.job(plan, plan.needs) for plan in encoder_plans]
        return Estimate(self.settings, jobs, probing)


def _pending_cells(plan: TaskPlan) -> PendingCells:
    return PendingCells(
        plan.examples,
        plan.corpus.name,
        plan.protocol,
        {variant: plan.cells[variant] for variant in plan.pending},
        [_pending_cells(target) for target in plan.targets if target.pending],
        sum(variant in plan.saved for variant in plan.pending),
    )


def all_task_plans(encoder_plans: Iterable[EncoderPlan]) -> list[TaskPlan]:
    """Return the task plans of all these encoders, without those of their targets."""
    return [plan for encoder_plan in encoder_plans for plan in encoder_plan.task_plans]
