"""The named ways to train and select a probe."""

from dataclasses import dataclass

from layerprobe.core.errors import check_choice
from layerprobe.probes.training import Training


@dataclass(frozen=True)
class Protocol:
    """Classifier settings, and the L2 penalties among which the dev set chooses."""

    name: str
    training: Training
    penalties: tuple[float, ...] = (1e-5, 1e-4, 1e-3, 1e-2)


_FAST = Training(optimizer="rmsprop", batch_size=128, tenacity=3, epoch_size=2)

# SentEval asks for a summed loss in a way that torch has ignored since 0.4.1. Papers from before
# that, Perone et al. among them, got the sum; later ones got the mean.
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("senteval", Training()),
        Protocol("senteval-fast", _FAST),
        Protocol("senteval-mlp", Training(hidden=50)),
        Protocol("perone", Training(hidden=50, loss="sum")),
        Protocol("perone-logreg", Training(loss="sum")),
    )
}


def get_protocol(name: str) -> Protocol:
    """Resolve `--protocol`."""
    check_choice("protocol", name.lower(), PROTOCOLS)
    return PROTOCOLS[name.lower()]
