"""A worker's encoder: opening it as the client did, keeping it, and setting the scene for it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from layerprobe.core import cuda
from layerprobe.core.devices import choose_devices, exact_arithmetic
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.hashing import digest
from layerprobe.core.progress import relayed
from layerprobe.extraction.corpus import Corpus, CorpusPlan, stored_plan
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.pipeline import OutputArrays
from layerprobe.extraction.settings import Settings
from layerprobe.runner.cluster.door import Post
from layerprobe.runner.cluster.errand import ClusterError
from layerprobe.store.root import find_header, part_at


@dataclass(frozen=True)
class Brief:
    """What a worker needs to open the client's encoder and store, and to be sure that they are."""

    token: str
    """Names this use of the encoder. Files may have changed by the next."""
    encoder: str
    settings: Settings
    label: str
    identity: Mapping[str, object]
    folder: Path
    """The client's working directory."""
    store: str
    created: str | None = None
    """When the store was made, if it has been."""


class NeedsRepair(Exception):
    """Left to the client, or every worker that met a damaged shard would write it."""


class Bench(Extractor):
    """An extractor on a worker."""

    token = ""
    seen: str | None = None
    _plan: tuple[str, CorpusPlan] | None = None

    def repair(self, corpus: Corpus, names: OutputArrays) -> None:
        raise NeedsRepair

    def plan(self, key: str, pretokenized: bool) -> CorpusPlan:
        """A part's plan, which is kept for its next piece."""
        if self._plan is None or self._plan[0] != key:
            self._plan = None
            self._plan = key, stored_plan(part_at(self.path, key), self.encoder, pretokenized)
        return self._plan[1]

    def unload(self) -> None:
        """Make room for probes."""
        loaded, self._plan = len(vars(self.encoder)), None
        self.encoder.unload()
        if len(vars(self.encoder)) < loaded:
            cuda.release_memory()


class _Deaf:
    """The client has already said what there is to say on opening an encoder."""

    def notice(self, message: str) -> None:
        pass

    def saved(self) -> None:
        pass

    def advance(self, amount: float, unit: str) -> None:
        pass


_held: list[Bench] = []  # at most one; errands come one at a time


def device_for(names: str, slot: int, gpus: int) -> str:
    """The one device of a machine's `slot`th worker. GPUs are dealt out in turn."""
    choices = [name.strip().lower() for name in names.split(",")]
    if gpus and choices in (["auto"], ["cuda"]):
        choices = [f"cuda:{gpu}" for gpu in range(gpus)]
    return choices[slot % len(choices)]


@contextmanager
def at_work(brief: Brief, post: Post) -> Iterator[Bench]:
    """All that holds for the length of an errand."""
    with ExitStack() as stack:
        if brief.folder.is_dir():  # relative paths may hide in any option, or in a model's files
            stack.enter_context(chdir(brief.folder))
        stack.enter_context(exact_arithmetic())
        torch.set_num_threads(post.cores)
        if not _held or _held[0].token != brief.token:
            release(None, post)
            _held.append(_open(brief, post))
        cuda.use_gpu(choose_devices(_held[0].settings.device)[0])
        _check_store(_held[0], brief, post)
        yield _held[0]


def release(token: str | None, post: Post) -> None:
    """Free the encoder, or with a `token` only that one."""
    if _held and token in (None, _held[0].token):
        _held.clear()
        cuda.release_memory()


def _open(brief: Brief, post: Post) -> Bench:
    device = device_for(brief.settings.device, post.slot, cuda.gpu_count())
    settings = replace(brief.settings, device=device)
    with _needing(f"open {brief.label}", post), relayed(_Deaf()):
        cuda.use_gpu(choose_devices(device)[0])
        encoder = settings.open_encoder(brief.encoder)
    ours = encoder.identity
    if differ := [k for k, v in brief.identity.items() if digest(ours.get(k)) != digest(v)]:
        raise ClusterError(
            f"On worker {post.address}, {brief.label} has another {', '.join(differ)} than here, "
            "and so would give other values. Give every machine the same files and packages."
        )
    encoder.label = brief.label
    with _needing(f"use {brief.store}", post):
        bench = Bench(encoder, settings, brief.store)
    bench.token = brief.token
    return bench


def _check_store(bench: Bench, brief: Brief, post: Post) -> None:
    if brief.created not in (None, bench.seen):
        with _needing(f"use {brief.store}", post):
            header = find_header(bench.path)
        if header is None or header.created != brief.created:
            raise ClusterError(
                f"Worker {post.address} does not see the store {brief.store}. Put --cache on a "
                "file system that every machine mounts at the same path, or on S3."
            )
        bench.seen = brief.created


@contextmanager
def _needing(action: str, post: Post) -> Iterator[None]:
    try:
        yield
    except (LayerprobeError, OSError) as error:
        raise ClusterError(
            f"Worker {post.address} cannot {action}, though this machine can: {error}"
        ) from error
