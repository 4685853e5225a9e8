"""The cost of a sweep's unfinished cells: the run folder's disk, the probes' memory and time."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from layerprobe.core.devices import probe_device
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.memory import RESERVE_BYTES, free_host_memory, memory_cap
from layerprobe.core.scratch import VECTORS_SHARE
from layerprobe.core.units import human_bytes
from layerprobe.cost.disk import Blocks
from layerprobe.cost.fitting import fitting_bytes, fitting_seconds
from layerprobe.cost.sample_cell import CellCost, cell_cost
from layerprobe.cost.training_time import training_seconds
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.cosines import COSINES_AT_ONCE
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.variants import alike_variants, group_key, vector_bytes
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.variants import Variant
from layerprobe.probes.features import PIECES
from layerprobe.probes.probe import ProblemSize
from layerprobe.results.cell import Cell
from layerprobe.results.folder import RunFolder
from layerprobe.trained.cells import saved_probe_bytes
from layerprobe.trained.steps import saved_step_bytes

_REPORT_BYTES = 90_000
_MOST_BYTES_PER_CELL, _MOST_BYTES_PER_PREDICTION = 150_000, 200
_BYTES_PER_COSINE = 48  # in float64 and float32, and as keys to sort


@dataclass(frozen=True)
class PendingCells:
    """One encoder's unfinished cells on one task, with one seed and control."""

    examples: Examples
    text_name: str
    protocol: Protocol
    cells: Mapping[Variant, Cell]
    targets: Sequence["PendingCells"] = ()
    """The unfinished cells in which the same probes are tested on other tables."""
    saved: int = 0
    """How many of `cells` are finished, and are trained again only for the targets."""

    def to_save(self) -> list[tuple["PendingCells", int, float]]:
        """Return the task and each target, with its unsaved cells and their relative size."""
        rows = int((self.examples.splits != "train").sum())
        if task_kind(self.examples.task).tests_every_row:
            rows *= 2  # each is both dev and test
        of_targets = [(t, len(t.cells), len(t.examples.labels) / rows) for t in self.targets]
        return [(self, len(self.cells) - self.saved, 1.0), *of_targets]

    def vector_bytes(self, variant: Variant) -> int:
        """Return the memory that a variant's vectors take."""
        if not task_kind(self.examples.task).uses_vectors:
            return 0
        return sum(vector_bytes(variant, task.examples) for task in [self, *self.targets])

    def trained_probe_bytes(self) -> int:
        """Return the disk that the probes and fitted steps take. Only main cells keep those."""
        return sum(
            saved_probe_bytes(self.examples, self.protocol, variant) + saved_step_bytes(variant)
            for variant, cell in self.cells.items()
            if not cell.role
        )

    def fitting_seconds(self) -> float:
        """Return the time to fit the steps of these cells that decompose a matrix."""
        return sum(fitting_seconds(v, self.examples, self.protocol.kfold) for v in self.cells)

    def probe_bytes(self, variant: Variant, spare: float = 0) -> int:
        """Return the memory that a probe holds beside the vectors, and cannot stream.

        A probe that gains speed from more memory also takes what it can use of `spare` bytes.
        """
        examples, protocol, kind = self.examples, self.protocol, task_kind(self.examples.task)
        nan_check = variant.width * min(examples.vector_count, 1 << 14)
        before_training = max(nan_check, fitting_bytes(variant))
        if examples.documents is not None:
            return max(before_training, _BYTES_PER_COSINE * COSINES_AT_ONCE)
        if not kind.uses_protocol_probe:
            return before_training
        setup = protocol.setup_for(examples.task)
        size = ProblemSize(
            rows=kind.training_sets(examples, protocol.kfold).rows,
            width=variant.width * PIECES[examples.task.pairs],
            units=protocol.training.hidden or len(examples.classes),
            penalties=len(setup.penalties),
            is_pairs=bool(examples.task.pairs),
        )
        preferred = setup.probe.preferred_bytes(size) if setup.probe.preferred_bytes else 0
        return max(before_training, setup.probe.working_bytes(size), int(min(preferred, spare)))


@dataclass(frozen=True)
class ProbingCost:
    """The disk, memory and time of scoring some cells, once their vectors are stored."""

    pending: Sequence[PendingCells]
    planned_cells: int
    """With those that are finished."""
    protocol_names: Sequence[str]
    """Empty if no task trains anything."""
    folder: RunFolder
    settings: Settings

    def disk(self, cell_share: float = 1, text_shares: Mapping[str, float] | None = None) -> float:
        """Return the run folder's growth, for a share of the cells and of each named text."""
        shares, blocks = text_shares or {}, Blocks.at(self.folder.path)
        size = self._scratch_bytes(shares)
        if not self.folder.earlier:
            size += _REPORT_BYTES + 4 * blocks.folder
        for source, cost in self._cell_costs:
            size += cell_share * source.trained_probe_bytes()
            for task, count, scale in source.to_save():
                scale *= shares.get(task.text_name, 1)
                predictions = blocks.file(cost.prediction_bytes * scale)
                size += math.ceil(cell_share * count) * (cost.fixed_bytes + predictions)
        for name, text_bytes in self._unsaved_texts.items():
            size += blocks.file(text_bytes * shares.get(name, 1)) + blocks.folder
        return size

    def most_disk(self) -> float:
        """Return an upper bound on `disk()`, without scoring anything."""
        size = self._scratch_bytes({}) + _REPORT_BYTES
        for task in self._with_targets:
            rows = task.examples.labels.size  # each label of a multi-label task has a score
            size += len(task.cells) * (_MOST_BYTES_PER_CELL + _MOST_BYTES_PER_PREDICTION * rows)
            size += 4 * sum(map(len, task.examples.sentences))
            if task.examples.documents is not None:  # each query is saved with a document
                size += 4 * sum(map(len, task.examples.documents.best_texts()))
                size += len(task.cells) * 2 * _MOST_BYTES_PER_PREDICTION * rows
        return size + sum(task.trained_probe_bytes() for task in self.pending)

    def peak_memory(self) -> float:
        """Return the most memory that probing adds, with as many variants at once as fit."""
        available, most = self._memory_for_vectors(), 0.0
        for task in self.pending:
            for variants in alike_variants(task.cells):
                one = task.vector_bytes(variants[0])
                vectors = one * min(len(variants), available // max(one, 1))
                hungriest = max(variants, key=fitting_bytes)
                most = max(most, vectors + task.probe_bytes(hungriest, available))
        return RESERVE_BYTES + most

    def least_memory(self) -> tuple[float, PendingCells]:
        """Return the memory that probing adds even if it streams, and the task that needs it."""
        sizes = [(task.probe_bytes(v), task) for task in self.pending for v in task.cells]
        size, task = max(sizes, key=lambda pair: (pair[0], pair[1].examples.task.name))
        return RESERVE_BYTES + size / (1 - VECTORS_SHARE), task

    def seconds(self) -> float:
        """Return the time to train and save the cells, in one process."""
        device = probe_device(self.settings.device)
        timed: dict[object, float] = {}
        seconds = 0.0
        for task, cost in self._cell_costs:
            seconds += sum(count * scale for _, count, scale in task.to_save()) * cost.seconds
            for variants in alike_variants(task.cells):
                first, count = variants[0], len(variants)
                key = task.examples.task.name, task.examples.task.scheme, group_key(first), count
                if key not in timed:
                    with suppress(LayerprobeError):
                        timed[key] = training_seconds(
                            task.examples, first, count, task.protocol, device
                        )
                seconds += timed.get(key, 0)
            seconds += task.fitting_seconds()
        return seconds

    def lines(self, store_bytes: float) -> list[str]:
        """Return the lines of a dry run that give the cells and the disk."""
        scratch = self._scratch_bytes({})
        folder = self.disk() - scratch
        cells = sum(len(task.cells) - task.saved for task in self._with_targets)
        temporary = f", and for a time {human_bytes(scratch)} of vectors" if scratch else ""
        protocols = " and ".join(self.protocol_names)
        work = f"train ({protocols})" if protocols else "score, with nothing trained"
        lines = [
            f"{cells} of {self.planned_cells} cells to {work} -> {self.folder.path}",
            f"Disk: about {human_bytes(store_bytes + folder)}: {human_bytes(store_bytes)} in "
            f"stores, {human_bytes(folder)} in the run folder{temporary}.",
        ]
        packages = {task_kind(task.examples.task).scored_by for task in self.pending}
        for package in sorted(packages - {""}):
            lines.append(f"The time and the memory leave out {package}'s own scoring of each cell.")
        return lines

    @property
    def _with_targets(self) -> list[PendingCells]:
        return [task for source in self.pending for task in (source, *source.targets)]

    @cached_property
    def _cell_costs(self) -> list[tuple[PendingCells, CellCost]]:
        """A task that cannot be scored is left out. The run itself will say why."""
        blocks, costs = Blocks.at(self.folder.path), []
        measured: dict[tuple[str, str], CellCost] = {}
        for task in self.pending:
            key = task.examples.task.name, task.examples.task.scheme
            variant, cell = next(iter(task.cells.items()))
            with suppress(LayerprobeError):
                if key not in measured:
                    measured[key] = cell_cost(cell, task.examples, variant, task.protocol, blocks)
                costs.append((task, measured[key]))
        return costs

    @cached_property
    def _unsaved_texts(self) -> dict[str, int]:
        """The bytes of each text that the run folder has yet to get, by its name."""
        sizes = {}
        for task in self._with_targets:
            is_control = any(cell.role for cell in task.cells.values())
            if not is_control and not self.folder.texts_path(task.examples.key).is_file():
                texts = task.examples.scored_texts().values()
                sizes[task.text_name] = sum(len(f"12345,{text}\r\n".encode()) for text in texts)
        return sizes

    def _memory_for_vectors(self) -> float:
        with memory_cap(self.settings.memory):
            processes = 1 if self.settings.memory else self.settings.workers or 1
            return VECTORS_SHARE * free_host_memory() / processes

    def _scratch_bytes(self, shares: Mapping[str, float]) -> float:
        """Return the size of the vectors that fit no memory, and so go to the run folder."""
        if self.settings.scheduler:
            return 0
        available = self._memory_for_vectors()
        sizes = [
            task.vector_bytes(variant) * shares.get(task.text_name, 1)
            for task in self.pending
            for variant in task.cells
        ]
        too_large = sorted((size for size in sizes if size > available), reverse=True)
        return sum(too_large[: self.settings.workers or 1])
