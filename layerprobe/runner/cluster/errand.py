"""What the client and its workers say to each other. None of it needs Dask."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from layerprobe.core.errors import LayerprobeError


class ClusterError(LayerprobeError):
    """The cluster is set up wrongly, or has gone. It ends the command, not just one task."""


@dataclass(frozen=True)
class Parcel:
    """Bulky data that several errands need. It is sent once, and Dask does not look inside."""

    contents: Any

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # type: ignore[import-untyped,unused-ignore]

        buffers: list[pickle.PickleBuffer] = []
        return _unpack, (cloudpickle.dumps(self.contents, 5, buffers.append), buffers)


def _unpack(data: bytes, buffers: list[Any]) -> Parcel:
    """Arrays are copied out of Dask's message, where they lie unaligned and so sum differently."""
    return Parcel(pickle.loads(data, buffers=map(bytearray, buffers)))


@dataclass(eq=False)
class Errand:
    """One call on one worker."""

    title: str
    call: Callable[["Errand"], Callable[..., object]]
    """Gives the function that `door.perform` runs. It is asked again for each attempt."""
    parcel: Parcel | None = None
    about: Any = None
    """For the sender's own use."""
    attempts: int = 0
    """How often a worker has begun it."""
    losses: int = 0
    """Workers that have died on it since it last saved anything."""


class Message(NamedTuple):
    """'done' ends an errand, and so does 'failed', whose value is a reason."""

    errand: Errand
    kind: str
    value: Any
