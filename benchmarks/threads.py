"""The `sklearn` protocol's fits, against the same fits with each library's own thread pool."""

import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from benchmarks import harness
from layerprobe.probes.convex import fit_sklearn
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective
from tests.support.plain_probe import noisy_classes

WIDTH, STRENGTHS = 576, (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
CASES = {"small": (8, 1500, 2), "large": (1, 12000, 20)}
"""Layers, rows and classes."""


def measure(bench: harness.Bench, case: str) -> None:
    layers, rows, classes = CASES[case]
    vectors, labels, (train, dev) = noisy_classes(layers, rows, WIDTH, classes)
    y = labels.numpy()

    def plain(_: Path) -> list[float]:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return [
                LogisticRegression(C=strength).fit(x[train], y[train]).score(x[dev], y[dev])
                for x in vectors.numpy()
                for strength in STRENGTHS
            ]

    def ours(_: Path) -> list[float]:
        specs = [FitSpec(layer, train, dev, STRENGTHS) for layer in range(layers)]
        probes = fit_sklearn(Features(vectors), Objective(y, classes), specs, 0)
        return [probe.dev_score for probe in probes]

    expected = bench.time(f"scikit-learn ({case})", plain, None)
    found = bench.time(f"layerprobe ({case})", ours, None)
    gap = float(np.abs(np.subtract(found, expected)).max())
    bench.agree(f"largest gap in dev accuracy ({case})", gap, 0.005)
    bench.compare(f"layerprobe ({case})", f"scikit-learn ({case})")


def main() -> None:
    with harness.bench("threads", harness.parser(__doc__).parse_args()) as bench:
        for case in CASES:
            measure(bench, case)


if __name__ == "__main__":
    main()
