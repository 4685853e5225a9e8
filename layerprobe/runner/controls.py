"""Lists the repeats of a task that a sweep adds: further seeds, and baselines from `--controls`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from layerprobe.core.messages import logger
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.controls import CONTROLS
from layerprobe.evaluation.kinds import task_kind
from layerprobe.results.cell import SEED_ROLE
from layerprobe.runner.entries import EncoderEntry


class Scoring(NamedTuple):
    """One scoring of an encoder's variants on a task."""

    role: str
    """As in `Cell`."""
    entry: EncoderEntry
    examples: Examples
    seed: int


def control_entries(entry: EncoderEntry) -> dict[str, EncoderEntry]:
    """Return the entry that each of this entry's controls runs on, by the control's name."""
    found, settings = {}, entry.settings
    for name in entry.chosen_controls:
        control = CONTROLS[name]
        if not entry.extractor.encoder.reads_text:
            is_named = name in entry.named_controls
            if control.encoder_options and is_named:
                logger.warning(f"{entry.label} has no model, so it gets no {name} control.")
            if control.encoder_options or (control.needs_text and not is_named):
                continue
        if control.encoder:
            plain = replace(
                settings, weights=None, options={}, precision="fp32", special_tokens="keep"
            )
            found[name] = EncoderEntry(control.encoder, plain, entry.tasks)
        elif control.encoder_options:
            options = {**(settings.options or {}), **control.encoder_options}
            changed = replace(entry, settings=replace(settings, options=options))
            if changed.extractor.key == entry.extractor.key:
                named = ", ".join(control.encoder_options)
                logger.warning(f"{entry.label} sets {named} itself, so it gets no {name} control.")
            else:
                found[name] = changed
        else:
            found[name] = entry
    return found


def scorings(
    entry: EncoderEntry, controls: dict[str, EncoderEntry], examples: Examples
) -> Iterator[Scoring]:
    """Yield the result itself, its further seeds, and those `controls` that have a meaning here.

    Further seeds keep the subsample and the splits.
    """
    seed = entry.settings.seed
    yield Scoring("", entry, examples, seed)
    if task_kind(examples.task).trains:
        for step in range(1, entry.seeds):
            yield Scoring(SEED_ROLE, entry, examples, (seed + step) % 2**32)
    for name, control_entry in controls.items():
        if changed := CONTROLS[name].change_task(examples, seed):
            yield Scoring(name, control_entry, changed, seed)
