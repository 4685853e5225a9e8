"""Which workers a cluster has just now, and whether they can work for us."""

import operator
import time
from collections.abc import Callable
from itertools import count
from pkgutil import resolve_name
from typing import Any, NamedTuple

from distributed import KilledWorker

from layerprobe.core.errors import first_line
from layerprobe.core.messages import logger
from layerprobe.core.version import __version__
from layerprobe.runner.cluster.door import door_for
from layerprobe.runner.cluster.errand import ClusterError

_REFRESH_SECONDS, _QUIET_SECONDS = 0.25, 15


class Member(NamedTuple):
    """A worker."""

    host: str
    slot: int
    """The lowest number that no other worker on its machine had. It chooses the GPU."""
    door: Any
    """The future of its own `door.perform`."""


class Roster:
    """`tend` replaces dead workers, where they are ours."""

    def __init__(self, client: Any, tend: Callable[[], None] | None) -> None:
        self._client, self._tend = client, tend
        self.members: dict[str, Member] = {}
        self.paused: set[str] = set()
        """Dask starts nothing on a worker that is near its memory limit."""
        self._asked = -float("inf")
        self._empty_since: float | None = time.monotonic()

    def refresh(self, *, now: bool = False) -> None:
        """Greet the workers that have come, and forget those that have gone."""
        if not now and time.monotonic() - self._asked < _REFRESH_SECONDS:
            return
        if self._tend:
            self._tend()
        present = self._present()
        self._asked = time.monotonic()
        paused = {address for address, about in present.items() if about["status"] == "paused"}
        for address in paused - self.paused:
            logger.warning(
                f"Dask has paused worker {address}, which is near its memory limit. It cannot "
                "spill a model, so start workers with --memory-limit 0, or with more memory."
            )
        self.paused = paused
        self.members = {name: each for name, each in self.members.items() if name in present}
        for address in present:
            if address not in self.members:
                self.members[address] = self._greet(address)
        if self.members:
            self._empty_since = self._asked
        elif self._empty_since is not None and self._asked - self._empty_since > _QUIET_SECONDS:
            logger.warning("The cluster has no workers; waiting for some to join.")
            self._empty_since = None

    def ready(self) -> list[str]:
        """The workers that have answered. One with the wrong software is an error."""
        fit = (address for address, member in self.members.items() if _fit(address, member.door))
        return [address for address in fit if address not in self.paused]

    def prefer(self, address: str) -> None:
        """Put first a worker that has just finished, and so holds the model."""
        if address in self.members:
            self.members = {address: self.members[address], **self.members}

    def _present(self) -> dict[str, Any]:
        try:
            if self._client.status == "running":
                return dict(
                    self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
                )
        except (OSError, RuntimeError, AttributeError):  # Dask's ways to say that it has closed
            pass
        raise ClusterError(
            "The connection to the Dask scheduler was lost. Finished work is kept: start the "
            "cluster again, and repeat the command."
        )

    def _greet(self, address: str) -> Member:
        host = address.rpartition(":")[0]
        taken = {each.slot for each in self.members.values() if each.host == host}
        # By name and through the standard library, which a worker of any version can follow.
        options = {"workers": [address], "pure": False}
        entrance = self._client.submit(resolve_name, f"{door_for.__module__}:door_for", **options)
        door = self._client.submit(operator.call, entrance, __version__, **options)
        return Member(host, next(slot for slot in count() if slot not in taken), door)


def _fit(address: str, door: Any) -> bool:
    if door.status == "error" and not isinstance(error := door.exception(), KilledWorker):
        raise ClusterError(
            f"Worker {address} cannot run layerprobe {__version__}: {first_line(error)}. "
            "Install that version in its environment."
        )
    return bool(door.status == "finished")
