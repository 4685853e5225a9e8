"""Chooses the executor that `--workers` and `--scheduler` ask for: this process, or Dask."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import cache
from importlib.util import find_spec

from layerprobe.core.errors import LayerprobeError
from layerprobe.encoders.request import EncoderName, LiveModule
from layerprobe.extraction.executor import Executor, LocalExecutor
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings

OpenExecutor = Callable[[Extractor, EncoderName], AbstractContextManager[Executor]]
"""Opens the executor for one extractor, given the name by which workers can open its encoder."""


@contextmanager
def executors_for(settings: Settings, encoders: Sequence[EncoderName]) -> Iterator[OpenExecutor]:
    """Yield a function that opens an executor for each of `encoders` in turn.

    All of them share one cluster, which is started or joined only once there is work for it.
    """
    if not (settings.workers or settings.scheduler):
        yield lambda extractor, name: nullcontext(LocalExecutor(extractor))
        return
    if not find_spec("distributed"):
        raise LayerprobeError("--workers and --scheduler need Dask: pip install 'layerprobe[dask]'")
    if any(isinstance(encoder, LiveModule) for encoder in encoders):
        raise LayerprobeError(
            "A live module exists only in this process, so workers cannot open it. Leave out "
            "workers= and scheduler=, or save the model and name its folder, or register it as a "
            "plugin."
        )
    from layerprobe.runner.cluster.connection import connect
    from layerprobe.runner.cluster.executor import DaskExecutor

    with ExitStack() as stack:
        get_client = cache(lambda: stack.enter_context(connect(settings)))
        yield lambda extractor, name: closing(DaskExecutor(extractor, name, get_client))
