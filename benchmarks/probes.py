"""Four penalties on 13 layers of width 768, against autograd training one probe at a time.

Every probe trains for the same number of rounds, so that both sides take the same steps.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import harness
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.probes.lockstep import train_classifiers
from tests.support.plain_probe import noisy_classes, plain_fit

LAYERS, WIDTH, SEED = 13, 768, 1111
CASES = {
    "logistic regression": ("senteval", 2, 3),
    "MLP of 50": ("senteval-mlp", 2, 3),
    "1000 classes": ("senteval", 1000, 1),
}
"""Protocol, classes and rounds."""


def measure(bench: harness.Bench, case: str, rows: int) -> None:
    name, classes, rounds = CASES[case]
    protocol = PROTOCOLS[name]
    training = replace(protocol.training, max_epoch=(rounds - 1) * protocol.training.epoch_size)
    features, labels, split = noisy_classes(LAYERS, rows, WIDTH, classes, str(bench.device))

    def plain(layers: int, _: Path) -> list[int]:
        return [
            plain_fit(each, labels, classes, split, penalty, training, SEED)[0]
            for each in features[:layers]
            for penalty in protocol.penalties
        ]

    def lockstep(layers: int, _: Path) -> list[int]:
        probes = train_classifiers(
            features[:layers], labels, classes, split, protocol.penalties, training, SEED
        )
        return [probe.dev_correct for probe in sorted(probes, key=lambda probe: probe[:2])]

    expected = bench.time(f"autograd ({case})", partial(plain, LAYERS), partial(plain, 1))
    found = bench.time(f"layerprobe ({case})", partial(lockstep, LAYERS), partial(lockstep, 1))
    gap = max(abs(ours - theirs) for ours, theirs in zip(found, expected, strict=True))
    bench.agree(f"largest gap in correct dev rows ({case})", gap, 1)
    bench.compare(f"layerprobe ({case})", f"autograd ({case})")


def main() -> None:
    with harness.bench("probes", harness.parser(__doc__).parse_args()) as bench:
        bench.facts["rows"] = rows = bench.size(6000, 6000)
        for case in CASES:
            measure(bench, case, rows)


if __name__ == "__main__":
    main()
