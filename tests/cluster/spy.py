"""Preloaded into the tests' workers: small batches, a log of their work, and deaths on demand."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

BATCH_TOKENS = 256
NETWORKS = (
    "layerprobe.encoders.elmo.network:ElmoNetwork",
    "layerprobe.encoders.vectors.pmean:PowerMeansNetwork",
)


def read_log(folder, event):
    """The process and detail of each such event, in order."""
    lines = map(json.loads, (folder / "log").read_text().splitlines())
    return [(pid, detail) for pid, kind, detail in lines if kind == event]


def dask_setup(worker):
    """A file `die-after-EVENT` holds the number of the event, of all workers', that is fatal."""
    from pkgutil import resolve_name

    from layerprobe.core import kernels
    from layerprobe.extraction import compute
    from layerprobe.runner.cluster.door import Post
    from layerprobe.store.array import ShardedArray

    folder = Path(os.environ["SPY_FOLDER"])
    kernels._onednn_is_faster = lambda dtype: False  # as in the tests: a close call could differ

    def watch(owner, method, event, describe):
        original = getattr(owner, method)

        def watched(*arguments, **keywords):
            result = original(*arguments, **keywords)
            if (detail := describe(*arguments)) is not None:
                with (folder / "log").open("a") as log:
                    log.write(json.dumps([os.getpid(), event, detail]) + "\n")
                with suppress(FileNotFoundError):
                    order = folder / f"die-after-{event}"
                    if len(read_log(folder, event)) >= int(order.read_text()):
                        order.unlink()
                        os.kill(os.getpid(), signal.SIGKILL)
            return result

        setattr(owner, method, watched)

    for network in map(resolve_name, NETWORKS):
        network.cpu_batch_tokens = BATCH_TOKENS
        watch(network, "__init__", "load", lambda self, *_: type(self).__name__)
    watch(
        resolve_name("layerprobe.encoders.elmo.encoder:Elmo"), "tokenize", "tokenize", lambda *_: 1
    )
    watch(ShardedArray, "commit", "shard", lambda self, shard, *_: f"{self.path}/{shard}")
    watch(compute.BatchRunner, "_compute", "batch", lambda self, start, stop, _: stop - start)
    watch(
        Post, "send", "cell", lambda self, kind, value: value.cell.key if kind == "cell" else None
    )
