"""Declares the built-in protocols. It imports nothing heavy, so that `--help` can list them."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class ProtocolEntry(NamedTuple):
    """One protocol's declaration, from which `protocols.py` makes its `Protocol`."""

    advice: str
    """When to choose it, for the help."""
    probe: str = "torch"
    kfold: int = 10
    training: Mapping[str, Any] = {}
    """The fields of `Training` that differ from SentEval's defaults."""


# SentEval asks for a summed loss in a way that torch has ignored since 0.4.1. Papers from before
# that, Perone et al. among them, got the sum; later ones got the mean.
PROTOCOL_TABLE = {
    "logistic": ProtocolEntry(
        "For your own data: logistic regression on standardised vectors, trained to convergence.",
        probe="logistic",
        kfold=5,
    ),
    "quick": ProtocolEntry(
        "For a first look at many layers: least squares, solved in closed form.",
        probe="ridge",
        kfold=3,
    ),
    "mean-diff": ProtocolEntry(
        "For a direction to steer with or to test on other data: the difference of the class "
        "means.",
        probe="mean-diff",
        kfold=5,
    ),
    "senteval": ProtocolEntry(
        "To compare with published scores: SentEval's linear probe. It under-trains on small data."
    ),
    "senteval-fast": ProtocolEntry(
        "For a draft of those scores: SentEval's faster settings, with five folds.",
        kfold=5,
        training={"optimizer": "rmsprop", "batch_size": 128, "tenacity": 3, "epoch_size": 2},
    ),
    "senteval-mlp": ProtocolEntry(
        "For what a linear probe may miss: SentEval's probe with 50 hidden units.",
        training={"hidden": 50},
    ),
    "sklearn": ProtocolEntry(
        "To match SentEval with usepytorch=False: scikit-learn's logistic regression.",
        probe="sklearn",
        kfold=5,
    ),
    "perone": ProtocolEntry(
        "To compare with Perone et al. 2018: 50 hidden units, and the summed loss of that time.",
        training={"hidden": 50, "loss": "sum"},
    ),
    "perone-logreg": ProtocolEntry(
        "For that paper's linear probes: the same without hidden units.", training={"loss": "sum"}
    ),
}

AUTO = "auto"
"""The name under which each task gets one of the next two protocols."""
FOR_SENTEVAL_TASKS, FOR_OTHER_TASKS = "senteval", "logistic"
