"""Lists the protocols: the named ways to train and select a probe."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from layerprobe.core.errors import LayerprobeError, unknown_choice
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.kind import ProbeSetup
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocol_table import FOR_OTHER_TASKS, FOR_SENTEVAL_TASKS, PROTOCOL_TABLE
from layerprobe.probes.estimator import estimator_probe
from layerprobe.probes.estimator_identity import UserEstimator
from layerprobe.probes.fit_types import Training
from layerprobe.probes.probe import Probe
from layerprobe.probes.registry import get_probe, probe_names

_EXTERNAL_PROBE = Probe("another package's", lambda request: iter(()), comparable=True)
"""Stands for the classifiers of a package that does its own scoring. It is never fitted."""


@dataclass(frozen=True)
class Protocol:
    """A probe, its settings, and the folds of tasks that are cross-validated."""

    ALWAYS_IN_KEY = ("name", "training", "kfold", "probe")

    name: str
    training: Training = field(default_factory=Training)
    kfold: int = 10
    probe: str = "torch"
    """A name in the registry of probes, unless there is an `estimator`. It is empty if another
    package does the scoring."""
    estimator: UserEstimator | None = None

    @property
    def probe_record(self) -> Probe:
        """The record of its probe."""
        if self.estimator is not None:
            return estimator_probe(self.estimator.model)
        return get_probe(self.probe) if self.probe else _EXTERNAL_PROBE

    @property
    def comparable(self) -> bool:
        """Whether its scores can stand beside published ones."""
        return self.probe_record.comparable

    def obstacle(self, task: Task) -> str:
        """Return why it cannot score this task, or an empty string if it can."""
        probe = self.probe_record
        lack = _lack(probe, task)
        if not lack or probe.fallback is not None:
            return ""
        return f"The probe of protocol {self.name} {lack}"

    def setup_for(self, task: Task) -> ProbeSetup:
        """Return the probe that it trains on this task, with the settings that the kind forces."""
        if obstacle := self.obstacle(task):
            other = "estimator" if self.estimator else "protocol, such as logistic"
            raise LayerprobeError(
                f"{obstacle}, which {task.name} needs. Use another {other}, or leave that task out."
            )
        probe, kind = self.probe_record, task_kind(task)
        if probe.fallback is not None and _lack(probe, task):
            probe = probe.fallback
        penalties = probe.penalty_grids.get(kind.penalty_grid, probe.penalties)
        return ProbeSetup(probe, kind.training(self.training, task), penalties)

    def penalties(self, task: Task) -> tuple[float, ...]:
        """Return the candidates on this task, in the order that breaks ties."""
        return self.setup_for(task).penalties


def _lack(probe: Probe, task: Task) -> str:
    """Return what the task needs and the probe cannot do, or an empty string."""
    kind = task_kind(task)
    if kind.regresses and not probe.regresses:
        return "cannot predict numbers"
    if kind.uses_protocol_probe and not kind.regresses and not probe.classifies:
        return "cannot predict classes"
    if kind.is_multilabel and probe.takes_steps:
        # It stops when dev accuracy does not rise, and for a rare label that is at once.
        return "cannot learn several labels for each text"
    if kind.needs_logits and not probe.gives_logits:
        return "gives no probabilities"
    return ""


_FOLDS_OF_A_BARE_PROBE = 5

PROTOCOLS = {
    name: Protocol(name, Training(**entry.training), entry.kfold, entry.probe)
    for name, entry in PROTOCOL_TABLE.items()
}


def get_protocol(name: str, other_choices: Sequence[str] = ()) -> Protocol:
    """Return the protocol of this name. A probe that no protocol uses is a protocol of its own.

    The error for an unknown name also lists `other_choices`.
    """
    name = name.lower()
    if name in PROTOCOLS:
        return PROTOCOLS[name]
    used = {protocol.probe for protocol in PROTOCOLS.values()}
    names = [*PROTOCOLS, *(probe for probe in probe_names() if probe not in used)]
    if name not in names:
        raise unknown_choice("protocol", name, [*other_choices, *names])
    return Protocol(name, kfold=_FOLDS_OF_A_BARE_PROBE, probe=name)


def estimator_protocol(estimator: object) -> Protocol:
    """Return the protocol that fits a user's scikit-learn estimator. It has the class's name."""
    name = type(estimator).__name__
    return Protocol(
        name, kfold=_FOLDS_OF_A_BARE_PROBE, probe=name, estimator=UserEstimator.of(estimator)
    )


def external_protocol(package: str) -> Protocol:
    """Return the protocol of each task that another package scores, whatever `--protocol` says."""
    return Protocol(package, probe="")


def automatic_protocol(examples: Examples) -> Protocol:
    """Return SentEval's protocol for its own tasks, even in part, and `logistic` for all others."""
    is_sentevals = examples.origin in ("official", "unofficial")
    return PROTOCOLS[FOR_SENTEVAL_TASKS if is_sentevals else FOR_OTHER_TASKS]
