"""Four penalties on 13 layers of width 768, against autograd training one probe at a time.

Every probe trains for the same number of rounds, so that both sides take the same steps.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import harness
from layerprobe.evaluation.protocols import PROTOCOLS
from tests.support.plain_probe import fast_fits, noisy_classes, plain_fit

LAYERS, WIDTH, SEED = 13, 768, 1111
PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2)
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
            for penalty in PENALTIES
        ]

    def lockstep(layers: int, _: Path) -> list[int]:
        probes = fast_fits(features[:layers], labels, classes, split, PENALTIES, training, SEED)
        return [round(probe.dev_score * len(split.dev)) for probe in probes]

    expected = bench.time(f"autograd ({case})", partial(plain, LAYERS), partial(plain, 1))
    found = bench.time(f"layerprobe ({case})", partial(lockstep, LAYERS), partial(lockstep, 1))
    gap = max(abs(ours - theirs) for ours, theirs in zip(found, expected, strict=True))
    bench.agree(f"largest gap in correct dev rows ({case})", gap, 1)
    bench.compare(f"layerprobe ({case})", f"autograd ({case})")


def main() -> None:
    with harness.bench("probes", harness.parser(__doc__).parse_args()) as bench:
        bench.facts["rows"] = rows = bench.size(6000, 1500)
        for case in CASES:
            measure(bench, case, rows)


if __name__ == "__main__":
    main()
