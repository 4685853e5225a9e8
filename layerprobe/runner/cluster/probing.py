"""The client's side of probing: cells go out in groups, and are saved as they come back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.progress import progress
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.variants import kind_of
from layerprobe.extraction.job import sources
from layerprobe.results.cell import CellResult
from layerprobe.runner.cluster import duties
from layerprobe.runner.cluster.bench import NeedsRepair
from layerprobe.runner.cluster.errand import ClusterError, Errand, Parcel
from layerprobe.runner.cluster.shift import Shift
from layerprobe.runner.grid import TaskPlan

_GROUPS_PER_WORKER = 2


@dataclass
class _Group:
    unit: TaskPlan
    places: list[int]
    """Its unfinished variants, in `unit.pending`."""

    @property
    def cost(self) -> int:
        """A rough guide to its time."""
        widths = sum(self.unit.pending[place].raw_width for place in self.places)
        return widths * self.unit.examples.vector_count

    def split(self, limit: float) -> "_Group | None":
        """Keep an even share that costs about `limit`, and give the rest."""
        shares = min(len(self.places), round(self.cost / limit))
        if shares < 2:
            return None
        kept = -(-len(self.places) // shares)
        self.places, rest = self.places[:kept], self.places[kept:]
        return _Group(self.unit, rest)


def probe(
    shift: Shift,
    units: Sequence[TaskPlan],
    protocol: Protocol,
    scratch: Path | None,
    save: Callable[[CellResult], None],
) -> Iterator[tuple[TaskPlan, str]]:
    """Score and save the pending cells. Yields each unit that fails, with the reason."""
    groups = [
        _Group(unit, sorted(range(len(unit.pending)), key=lambda i: kind_of(unit.pending[i])))
        for unit in units
    ]
    failed: set[int] = set()
    for last in (False, True):
        damaged = []
        for group, reason in _score(shift, groups, protocol, scratch, save):
            if reason is None and not last:
                damaged.append(group)
            elif id(group.unit) not in failed:
                failed.add(id(group.unit))
                yield (
                    group.unit,
                    reason or "Its store was damaged again after repair. Check the disk.",
                )
        # Only now, when no worker is reading.
        for unit in {id(group.unit): group.unit for group in damaged}.values():
            try:
                shift.extractor.repair(unit.corpus, sources(unit.pending))
            except ClusterError:
                raise
            except LayerprobeError as error:
                failed.add(id(unit))
                yield unit, str(error)
        groups = [group for group in damaged if id(group.unit) not in failed]


def _score(
    shift: Shift,
    groups: list[_Group],
    protocol: Protocol,
    scratch: Path | None,
    save: Callable[[CellResult], None],
) -> Iterator[tuple[_Group, str | None]]:
    """Yields the groups that did not finish: with a reason, or None if their store needs repair."""
    if not groups:
        return
    total = sum(group.cost for group in groups) or 1

    def call(errand: Errand) -> duties.Call:
        """A group is split only as it leaves, when we know how many workers there are."""
        if rest := errand.about.split(total / (_GROUPS_PER_WORKER * shift.crew.size)):
            queue.insert(0, Errand(errand.title, call, errand.parcel, rest))
        return shift.call(duties.score, errand.about.places, protocol, scratch)

    queue = [
        Errand(f"probing {group.unit.corpus.title}", call, Parcel(group.unit), group)
        for group in sorted(groups, key=lambda group: -group.cost)
    ]
    cells = sum(len(group.places) for group in groups)
    with progress(f"Probing {shift.extractor.encoder.label}", cells, "cells") as advance:
        for errand, kind, value in shift.run(queue):
            group, unit = errand.about, errand.about.unit
            if kind == "cell":
                save(value)
                keys = {place: unit.cells[unit.pending[place]].key for place in group.places}
                group.places = [place for place, key in keys.items() if key != value.cell.key]
                errand.losses = 0
                advance(1)
            elif kind == "failed":
                queue[:] = [each for each in queue if each.about.unit is not unit]
                yield group, value
            elif isinstance(value, NeedsRepair):
                yield group, None
