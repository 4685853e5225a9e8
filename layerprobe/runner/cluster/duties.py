"""The errands, as a worker does them."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from layerprobe.core.devices import probe_device
from layerprobe.core.failures import TASK_ERRORS, reason_for
from layerprobe.core.memory import memory_cap
from layerprobe.evaluation.protocols import Protocol
from layerprobe.extraction import pieces
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.pipeline import OutputArrays, Overflow, fill_shards
from layerprobe.runner.cluster.bench import Bench, Brief, NeedsRepair, at_work
from layerprobe.runner.cluster.door import Post
from layerprobe.runner.cluster.errand import ClusterError
from layerprobe.runner.grid import TaskPlan
from layerprobe.runner.scoring import groups, score_group
from layerprobe.store.part import ArrayName
from layerprobe.store.root import Header, part_at

Call = Callable[..., object]


class Failed(NamedTuple):
    """The outcome of an errand whose task fails alone."""

    reason: str


def attempt(
    brief: Brief, duty: Callable[..., object], arguments: Sequence[Any], post: Post, *parcel: Any
) -> object:
    """Do one of the duties below."""
    try:
        with at_work(brief, post) as bench:
            return duty(bench, post, *parcel, *arguments)
    except ClusterError:
        raise
    except TASK_ERRORS as error:
        return Failed(reason_for(error))
    except (Overflow, NeedsRepair) as error:
        return type(error)(*error.args)  # without the traceback, which holds a batch


def load(bench: Bench, post: Post) -> Header:
    return bench.load()


def prepare(
    bench: Bench,
    post: Post,
    text: tuple[Corpus, OutputArrays],
    wide: Collection[ArrayName],
    count: int,
) -> list[pieces.Piece]:
    return pieces.prepare(bench, *text, wide, count)


def write(
    bench: Bench,
    post: Post,
    names: OutputArrays,
    key: str,
    pretokenized: bool,
    piece: pieces.Piece,
    again: bool,
) -> None:
    """Write a piece of the part `key`, or if this is not the first try, what is left of it."""
    part = part_at(bench.path, key)
    shards = piece.left(part) if again else piece.shards
    fill_shards(part, bench.plan(key, pretokenized), bench.encoder, names, shards, "")


def score(
    bench: Bench,
    post: Post,
    unit: TaskPlan,
    places: Sequence[int],
    protocol: Protocol,
    scratch: Path | None,
) -> None:
    """Send the cells at these places in `unit.pending`, each as it finishes."""
    bench.unload()
    device = probe_device(bench.settings.device)
    own, folder = [unit.pending[place] for place in places], scratch or Path(post.folder)
    with memory_cap(bench.settings.memory):
        for group in groups(replace(unit, pending=own), device):
            with closing(score_group(bench, unit, group, protocol, device, folder)) as cells:
                for cell in cells:
                    post.send("cell", cell)
