"""What `--seeds` and `--controls` add to a sweep."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from layerprobe.core.messages import logger
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.controls import CHANGED_TASKS
from layerprobe.runner.entries import EncoderEntry

_UNSEEDED = ("cosine", "sts")


class Trial(NamedTuple):
    """One scoring of an encoder's variants on a task."""

    role: str
    """Empty for the result itself; else 'seed', or the control's name."""
    entry: EncoderEntry
    examples: Examples
    seed: int


def stand_ins(entry: EncoderEntry) -> dict[str, EncoderEntry]:
    """The encoders that serve as controls for this one."""
    found, settings = {}, entry.settings
    if "random" in entry.chosen_controls:
        plain = replace(settings, weights=None, options={}, precision="fp32", special_tokens="keep")
        found["random"] = EncoderEntry("random-vectors", plain, entry.tasks)
    if "untrained" in entry.chosen_controls:
        options = {**(settings.options or {}), "random_init": "true"}
        twin = replace(entry, settings=replace(settings, options=options))
        if twin.extractor.key == entry.extractor.key:
            logger.warning(
                f"{entry.label} sets random_init itself, so it gets no untrained control."
            )
        else:
            found["untrained"] = twin
    return found


def trials(
    entry: EncoderEntry, others: dict[str, EncoderEntry], examples: Examples
) -> Iterator[Trial]:
    """Further seeds keep the subsample and the splits. A meaningless control is left out."""
    seed = entry.settings.seed
    yield Trial("", entry, examples, seed)
    for step in range(1, 1 if examples.task.scheme in _UNSEEDED else entry.seeds):
        yield Trial("seed", entry, examples, (seed + step) % 2**32)
    for control in entry.chosen_controls:
        if control in others:
            yield Trial(control, others[control], examples, seed)
        elif control in CHANGED_TASKS and (changed := CHANGED_TASKS[control](examples, seed)):
            yield Trial(control, entry, changed, seed)
