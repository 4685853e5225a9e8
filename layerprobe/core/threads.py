"""Keeping the thread pools of one process from competing for its cores.

torch, NumPy, SciPy and scikit-learn each bring a pool with a thread for every core, and those
threads keep spinning for a while after each call. Code that goes back and forth between two such
libraries, or calls one from several threads, can then be many times slower than on one thread.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[Any]:
    """Return a context in which the matrix routines of NumPy and SciPy run on one thread."""
    limit: AbstractContextManager[Any] = _pools("scipy.linalg").limit(limits=1, user_api="blas")
    return limit


def sklearn_threads(*, parallel_products: bool) -> AbstractContextManager[Any]:
    """Return a context in which scikit-learn uses at most one pool.

    Each step of its solver calls NumPy's BLAS, OpenMP and SciPy's BLAS in turn. All are held to
    one thread, except for NumPy's if `parallel_products`.
    """
    pools = _pools("sklearn.linear_model")
    if parallel_products:
        scipy_folder = str(Path(import_module("scipy").__path__[0]).resolve())  # also scipy.libs
        others = [
            pool["filepath"]
            for pool in pools.info()
            if pool["user_api"] == "openmp" or pool["filepath"].startswith(scipy_folder)
        ]
        pools = pools.select(filepath=others)
    limit: AbstractContextManager[Any] = pools.limit(limits=1)
    return limit


def torch_workers(count: int) -> ThreadPoolExecutor:
    """Return a pool of `count` threads, each of which gives torch only its share of the cores."""
    import torch  # the other functions serve code that needs no torch

    share = max(1, torch.get_num_threads() // count)
    # OpenMP's limit holds for the thread that sets it. Microsoft's, which torch does not use,
    # would hold for the whole process.
    openmp = _pools("torch").select(prefix=["libgomp", "libomp", "libiomp"])

    def limit_this_thread() -> None:
        torch.get_num_threads()  # torch sets a thread's count at its first call there
        openmp.limit(limits=share)

    return ThreadPoolExecutor(count, initializer=limit_this_thread)


@cache
def _pools(module: str) -> Any:
    """Find the pools that are loaded once `module` is. The search takes milliseconds."""
    import_module(module)
    return ThreadpoolController()
