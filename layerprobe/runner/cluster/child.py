"""A local worker's process: `python -m` this, with the scheduler, its cores and a folder."""

import asyncio
import os
import sys
import threading

from distributed import Worker


def _end_with_parent() -> None:
    """Standard input closes however the parent ends, even under kill -9."""
    while os.read(0, 1):
        pass
    os._exit(0)


async def _serve(scheduler: str, cores: str, folder: str) -> None:
    worker = await Worker(  # type: ignore[no-untyped-call,unused-ignore]
        scheduler,
        nthreads=int(cores),
        host="127.0.0.1",
        dashboard=False,
        dashboard_address="127.0.0.1:0",
        local_directory=folder,
        memory_limit=0,  # Dask cannot spill a model, and would only pause the worker
        death_timeout=60,
    )
    await worker.finished()


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    asyncio.run(_serve(*sys.argv[1:]))
    os._exit(0)  # without waiting for a thread that is still at work
