"""Preloaded into the tests' workers: small batches, a log of their work, and deaths on demand."""

import json
import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

BATCH_TOKENS = 256
_hooks = ExitStack()


def environment(folder):
    """The environment of a worker that keeps its log, and its downloads, in `folder`."""
    (folder / "log").write_text("")
    return {
        "DASK_DISTRIBUTED__WORKER__PRELOAD": "['tests.cluster.spy']",
        "OMP_NUM_THREADS": "1",
        "SPY_FOLDER": str(folder),
        "XDG_CACHE_HOME": str(folder),
    }


def read_log(folder, event):
    """The process and detail of each such event, in order."""
    lines = map(json.loads, (folder / "log").read_text().splitlines())
    return [(pid, detail) for pid, kind, detail in lines if kind == event]


def compute_alike(set_attribute):
    """Use small batches, and plain kernels: a close timing could choose others in each process."""
    import torch

    from layerprobe.extraction import pipeline

    limits = pipeline.batch_limits
    set_attribute(pipeline, "batch_limits", lambda *given: (BATCH_TOKENS, limits(*given)[1]))
    set_attribute(torch.backends.mkldnn, "enabled", False)


def dask_setup(worker):
    """A file `die-after-EVENT` holds the number of the event, of all workers', that is fatal."""
    from layerprobe.encoders.elmo.network import ElmoNetwork
    from layerprobe.extraction import filling
    from layerprobe.extraction.compute import batch_hook
    from layerprobe.runner import scoring
    from layerprobe.store.array import ShardedArray

    folder = Path(os.environ["SPY_FOLDER"])

    def log(event, detail):
        with (folder / "log").open("a") as file:
            file.write(json.dumps([os.getpid(), event, detail]) + "\n")
        with suppress(FileNotFoundError):
            order = folder / f"die-after-{event}"
            if len(read_log(folder, event)) >= int(order.read_text()):
                order.unlink()
                os.kill(os.getpid(), signal.SIGKILL)

    def watch(owner, name, event, describe):
        original = getattr(owner, name)

        def watched(*arguments, **keywords):
            result = original(*arguments, **keywords)
            log(event, describe(*arguments))
            return result

        setattr(owner, name, watched)

    compute_alike(setattr)
    _hooks.enter_context(batch_hook(lambda sentences: log("batch", len(sentences))))
    watch(ElmoNetwork, "__init__", "load", lambda *_: None)
    watch(filling, "make_plan", "tokenize", lambda corpus, _: corpus.name)
    watch(ShardedArray, "commit", "shard", lambda self, shard, *_: f"{self.path}/{shard}")
    watch(scoring, "add_intervals", "cell", lambda cell, *_: cell.key)
