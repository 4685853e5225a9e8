"""Makes a sweep's messages use the short names that its report will."""

from collections.abc import Sequence

from layerprobe.core.messages import show_as
from layerprobe.core.short_names import short_encoder_names, short_task_names
from layerprobe.datasets.catalogue import Task
from layerprobe.results.names import names_in_messages
from layerprobe.runner.entries import EncoderEntry
from layerprobe.runner.sweep_plan import SweepPlan


def show_task_names(tasks: Sequence[Task]) -> None:
    """Use these tasks' short names from now on."""
    show_as(names_in_messages(short_task_names(task.name for task in tasks), {}))


def show_encoder_names(entries: Sequence[EncoderEntry]) -> None:
    """Use these encoders' short names from now on. This opens them."""
    given = {entry.label: entry.given_name for entry in reversed(entries) if entry.given_name}
    # Some messages name an encoder without the settings, such as the precision, in its label.
    names = short_encoder_names(entry.extractor.encoder.label for entry in entries)
    names |= short_encoder_names((entry.label for entry in entries), given)
    show_as(names_in_messages(names, given))


def show_sweep_names(sweep: SweepPlan) -> None:
    """Use the short names of all a sweep's encoders, its controls' included."""
    show_encoder_names([*sweep.entries, *(plan.entry for plan in sweep.encoder_plans)])
