"""A crew at work on one encoder."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from layerprobe.runner.cluster import bench, duties
from layerprobe.runner.cluster.crew import Crew
from layerprobe.runner.cluster.errand import Errand, Message
from layerprobe.store.root import Header, find_header

_LARGE_CLUSTER = 64


class Shift:
    """`encoder` and `settings` open `extractor`'s encoder on a worker."""

    def __init__(self, crew: Crew, extractor: Extractor, encoder: str, settings: Settings) -> None:
        self.crew, self.extractor = crew, extractor
        self.failed_parts: dict[str, str] = {}
        """Why each part that could not be extracted failed. It is not tried twice."""
        path, header = extractor.path, find_header(extractor.path, extractor.key)
        self._brief = bench.Brief(
            token=uuid.uuid4().hex,
            encoder=encoder,
            settings=settings,
            label=extractor.encoder.label,
            identity=extractor.encoder.identity,
            folder=Path.cwd(),
            store=str(path) if "://" in str(path) else str(Path(str(path)).absolute()),
            created=header.created if header else None,
        )

    @property
    def likely_size(self) -> int:
        """How many workers to plan for. Someone else's cluster may grow."""
        return self._brief.settings.workers or max(self.crew.size, _LARGE_CLUSTER)

    def create(self, header: Header) -> None:
        """Make the store here, so that workers can prove that they see the same one."""
        self.extractor.create(header)
        made = find_header(self.extractor.path) or header
        self._brief = replace(self._brief, created=made.created)

    def call(self, duty: Callable[..., object], *arguments: object) -> duties.Call:
        """What an errand runs, to do `duty` with this encoder."""
        return partial(duties.attempt, self._brief, duty, arguments)

    def run(self, queue: list[Errand]) -> Iterator[Message]:
        """As `Crew.run`, with 'failed' for a task's own errors too."""
        with closing(self.crew.run(queue)) as messages:
            for errand, kind, value in messages:
                if isinstance(value, duties.Failed):
                    kind, value = "failed", value.reason
                yield Message(errand, kind, value)

    def close(self) -> None:
        """Have the workers free the encoder."""
        self.crew.tell_all(partial(bench.release, self._brief.token))
