"""Holds the plan of a sweep: its cells, grouped by encoder and by task."""

from collections.abc import Sequence
from dataclasses import dataclass

from layerprobe.core.errors import LayerprobeError
from layerprobe.cost.estimate import Estimate
from layerprobe.cost.probing import PendingCells, ProbingCost
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kind import TaskKind
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import Protocol
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.job import ExtractionJob, Needs, keep_for
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import Variant
from layerprobe.results.cell import Cell
from layerprobe.results.folder import RunFolder
from layerprobe.runner.entries import EncoderEntry


@dataclass(frozen=True)
class TaskPlan:
    """One encoder's cells on one task."""

    examples: Examples
    corpus: Corpus
    cells: dict[Variant, Cell]
    pending: list[Variant]
    """Those without a saved result."""
    seed: int
    role: str = ""
    """As in `Cell`."""

    @property
    def kind(self) -> TaskKind:
        """The record of the task's kind, as any control has changed it."""
        return task_kind(self.examples.task)


@dataclass(frozen=True)
class EncoderPlan:
    """One encoder's share of a sweep."""

    entry: EncoderEntry
    """The first that names this encoder. Its `encoder` and `settings` open it again elsewhere."""
    units: list[TaskPlan]

    @property
    def extractor(self) -> Extractor:
        """The encoder with its store."""
        return self.entry.extractor

    @property
    def needs(self) -> Needs:
        """What its unfinished cells need from the store."""
        units = (unit for unit in self.units if unit.pending and unit.kind.uses_vectors)
        return [(unit.corpus, unit.pending) for unit in units]


@dataclass(frozen=True)
class SweepPlan:
    """Everything that a sweep will do."""

    studies: list[EncoderPlan]
    protocol: Protocol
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
    def cells(self) -> list[Cell]:
        """All the cells, finished or not."""
        units = (unit for study in self.studies for unit in study.units)
        return [cell for unit in units for cell in unit.cells.values()]

    def job(self, study: EncoderPlan, needs: Needs) -> ExtractionJob:
        """Return the extraction that gives `needs`."""
        tasks = {unit.corpus.name: unit.examples for unit in study.units if not unit.role}
        return ExtractionJob(
            study.extractor, needs, keep_for(study.extractor, self.keep or "tokens"), tasks
        )

    def estimate(self, studies: Sequence[EncoderPlan]) -> Estimate:
        """Return the cost of what these encoders still have to do."""
        pending = [
            PendingCells(
                unit.examples,
                unit.corpus.name,
                {variant: unit.cells[variant] for variant in unit.pending},
            )
            for study in studies
            for unit in study.units
            if unit.pending
        ]
        probing = ProbingCost(pending, len(self.cells), self.protocol, self.folder, self.settings)
        return Estimate(self.settings, [self.job(study, study.needs) for study in studies], probing)
