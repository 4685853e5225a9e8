"""Decides which protocol scores each task of a sweep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import logger
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocol_table import AUTO, FOR_SENTEVAL_TASKS
from layerprobe.evaluation.protocols import (
    PROTOCOLS,
    Protocol,
    automatic_protocol,
    estimator_protocol,
    external_protocol,
    get_protocol,
)
from layerprobe.probes.fit_types import Training
from layerprobe.results.folder import RunFolder


def protocol_option(protocol: str | None, estimator: object) -> Protocol | str | None:
    """Return the value of `--protocol`, or the protocol of the estimator in `probe=`."""
    if estimator is None:
        return protocol
    if named_protocol(protocol) is not None:
        raise LayerprobeError(
            f"--protocol {protocol} has a probe of its own. Give it or `probe`, not both."
        )
    return estimator_protocol(estimator)


def named_protocol(option: Protocol | str | None) -> Protocol | None:
    """Return the one protocol that `--protocol` names, or None if it is `auto` or not given."""
    if not isinstance(option, str):
        return option
    return None if option.lower() == AUTO else get_protocol(option, other_choices=[AUTO])


@dataclass(frozen=True)
class ProtocolChoice:
    """What decides the protocols of a sweep: `--protocol`, or else the folder, or else the task."""

    named: Protocol | None
    kept: Protocol | None
    """That of a folder from before `auto` was the default, for as long as reruns go on with it."""

    @classmethod
    def of(cls, option: Protocol | str | None, folder: RunFolder) -> "ProtocolChoice":
        """Return the choice for a sweep into `folder`, given the value of `--protocol`."""
        named, kept = named_protocol(option), _protocol_to_keep(folder.earlier)
        if kept is not None and option is None:
            logger.warning(
                f"Keeping protocol {kept.name}, as an earlier version wrote {folder.path}. "
                f"For today's default, use --protocol {AUTO}."
            )
        elif kept != named:
            kept = None
        return cls(named, kept)

    def for_task(self, examples: Examples, *, has_mix: bool) -> Protocol:
        """Return the protocol of all a task's cells: of every encoder, variant and control."""
        if package := task_kind(examples.task).scored_by:
            return external_protocol(package)
        if self.named is not None:
            return self.named
        protocol = self.kept or automatic_protocol(examples)
        if has_mix and task_kind(examples.task).trains and not protocol.probe_record.takes_mix:
            logger.warning(
                f"Protocol {protocol.name} cannot train a mix of layers, so every variant on "
                f"{examples.task.name} uses protocol {FOR_SENTEVAL_TASKS}, to stay comparable."
            )
            return PROTOCOLS[FOR_SENTEVAL_TASKS]
        return protocol


def _protocol_to_keep(info: Mapping[str, Any]) -> Protocol | None:
    """Return the protocol that a run.json passes on. Those from before `auto` all do."""
    saved = info.get("kept_protocol", info.get("protocol"))
    if not saved:
        return None
    return Protocol(saved["name"], Training(**saved["training"]), saved["kfold"], saved["probe"])
