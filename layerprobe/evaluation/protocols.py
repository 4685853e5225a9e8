"""The named ways to train and select a probe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from layerprobe.core.errors import check_choice
from layerprobe.datasets.catalogue import Task
from layerprobe.probes.convex import fit_ridge, fit_sklearn
from layerprobe.probes.features import Features
from layerprobe.probes.lockstep import train_probes
from layerprobe.probes.training import FitSpec, FittedProbe, Objective, Training


@dataclass(frozen=True)
class Protocol:
    """A kind of probe, its settings, and the folds of tasks that are cross-validated."""

    ALWAYS_IN_KEY = ("name", "training", "kfold", "probe")

    name: str
    training: Training = field(default_factory=Training)
    kfold: int = 10
    probe: Literal["torch", "sklearn", "ridge"] = "torch"

    @property
    def comparable(self) -> bool:
        """Whether its scores can stand beside published ones."""
        return self.probe != "ridge"

    def penalties(self, task: Task) -> tuple[float, ...]:
        """The candidates, in the order that breaks ties."""
        if self.probe == "ridge":
            return (10.0, 1.0, 0.1, 0.01, 0.001)
        if task.scheme == "regression":
            return (0.0,)
        if self.probe == "sklearn":
            powers = range(-1, 6) if task.scheme == "kfold" else range(-2, 4)
            return (1e9,) if task.scheme == "snli" else tuple(2.0**power for power in powers)
        return (1e-9,) if task.scheme == "snli" else (1e-5, 1e-4, 1e-3, 1e-2)

    def fit(
        self,
        task: Task,
        features: Features,
        objective: Objective,
        lanes: Sequence[FitSpec],
        seed: int,
        *,
        dev_only: bool = False,
    ) -> Iterator[FittedProbe]:
        """A probe for each lane and penalty, with the settings that SentEval forces on the task."""
        if training := self.training_for(task):
            return train_probes(features, objective, lanes, training, seed, dev_only=dev_only)
        if self.probe == "ridge":
            return fit_ridge(features, objective, lanes)
        return fit_sklearn(features, objective, lanes, seed)

    def training_for(self, task: Task) -> Training | None:
        """How SentEval's optimiser trains on this task; None if the probe is solved instead."""
        if self.probe == "ridge":
            return None
        if task.scheme in ("regression", "regression-folds"):
            return Training(tenacity=3, epoch_size=50, max_epoch=1000, loss=self.training.loss)
        if self.probe == "sklearn":
            return None
        if task.scheme == "snli":
            return replace(self.training, max_epoch=15, epoch_size=1)
        return replace(self.training, hidden=0) if task.linear_only else self.training


_FAST = Training(optimizer="rmsprop", batch_size=128, tenacity=3, epoch_size=2)

# SentEval asks for a summed loss in a way that torch has ignored since 0.4.1. Papers from before
# that, Perone et al. among them, got the sum; later ones got the mean.
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("senteval"),
        Protocol("senteval-fast", _FAST, kfold=5),
        Protocol("senteval-mlp", Training(hidden=50)),
        Protocol("perone", Training(hidden=50, loss="sum")),
        Protocol("perone-logreg", Training(loss="sum")),
        Protocol("sklearn", kfold=5, probe="sklearn"),
        Protocol("quick", kfold=3, probe="ridge"),
    )
}


def get_protocol(name: str) -> Protocol:
    """Resolve `--protocol`."""
    check_choice("protocol", name.lower(), PROTOCOLS)
    return PROTOCOLS[name.lower()]
