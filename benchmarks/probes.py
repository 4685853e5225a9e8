"""Probes on layers of width 768, against training them one at a time.

SentEval's probes meet autograd, with the same number of rounds on both sides, so that they take the
same steps. The case `nested` is MR's scheme on one layer and a third of the rows: 10 by 10 folds of
four penalties, and 10 refits.

`logistic` meets scikit-learn at the fastest of its thread settings, on the same penalties.
scikit-learn has its default tolerance and no iteration limit. It is timed twice: with a new fit for
each penalty, and with each starting from the last one's solution, which stops further from the
minimum. `logistic` must reach an objective at least as low as either.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from benchmarks import harness
from layerprobe.core.ragged import Ints
from layerprobe.core.threads import sklearn_threads
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.evaluation.schemes import evaluate
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from layerprobe.probes.probe import FitRequest
from layerprobe.probes.registry import PROBES
from tests.support.logistic import correlated_classes, penalised_loss
from tests.support.plain_probe import Split, fast_fits, noisy_classes, plain_fit

LAYERS, WIDTH, SEED = 13, 768, 1111
PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2)
CASES = {
    "logistic regression": ("senteval", 2, 3),
    "MLP of 50": ("senteval-mlp", 2, 3),
    "1000 classes": ("senteval", 1000, 1),
}
"""Protocol, classes and rounds."""
SOLVER_CASES = {"logistic-2": (2, 6), "logistic-77": (77, 2)}
"""Classes and layers."""
THREAD_SETTINGS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "one thread": partial(sklearn_threads, parallel_products=False),
    "threads for products": partial(sklearn_threads, parallel_products=True),
    "all threads": nullcontext,
}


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


def measure_nested(bench: harness.Bench, case: str, rows: int) -> None:
    rows, protocol = rows // 3, PROTOCOLS["senteval"]
    protocol = replace(protocol, training=replace(protocol.training, max_epoch=0))  # one round
    features, labels, _ = noisy_classes(1, rows, WIDTH, 2, str(bench.device))
    vectors, gold = features.cpu().numpy(), labels.cpu().numpy()
    columns = gold, np.full(rows, "all"), np.arange(rows)
    examples = Examples(catalogue()["MR"], "synthetic", [""] * rows, ["a", "b"], *columns)

    def folds(some: Ints, kfold: int) -> list[Split]:
        splitter = StratifiedKFold(kfold, shuffle=True, random_state=SEED)
        return [Split(some[kept], some[held]) for kept, held in splitter.split(some, gold[some])]

    def fit(split: Split, penalty: float) -> tuple[int, torch.nn.Module]:
        return plain_fit(features[0], labels, 2, split, penalty, protocol.training, SEED)

    def plain(kfold: int, _: Path) -> int:
        correct = 0
        for train, test in folds(examples.rows("all"), kfold):  # in SentEval's order
            inner = folds(train, kfold)
            accuracies = [
                round(100 * np.mean([fit(fold, penalty)[0] / len(fold.dev) for fold in inner]), 2)
                for penalty in PENALTIES
            ]
            model = fit(Split(train, train[:0]), PENALTIES[np.argmax(accuracies)])[1]
            correct += int((model(features[0, test]).argmax(1) == labels[test]).sum())
        return correct

    def lockstep(kfold: int, _: Path) -> int:
        (outcome,) = evaluate(vectors, examples, replace(protocol, kfold=kfold), SEED, bench.device)
        tested, found = outcome.predictions["test"]
        return int((found == gold[tested]).sum())

    expected = bench.time(f"autograd ({case})", partial(plain, protocol.kfold), partial(plain, 2))
    found = bench.time(
        f"layerprobe ({case})", partial(lockstep, protocol.kfold), partial(lockstep, 2)
    )
    bench.agree(f"gap in correct test rows ({case})", abs(found - expected), 1)
    bench.compare(f"layerprobe ({case})", f"autograd ({case})")


def measure_solver(bench: harness.Bench, case: str, rows: int) -> None:
    (classes, layers), probe = SOLVER_CASES[case], PROBES["logistic"]
    vectors, labels = correlated_classes(layers, rows, WIDTH, classes)
    features = Features(torch.from_numpy(vectors)).on(bench.device)

    def peer(setting: str, warm: bool, layers: int, _: Path) -> list[Any]:
        found = []
        with THREAD_SETTINGS[setting]():
            for x in vectors[:layers]:
                scaler = StandardScaler()
                standardised = scaler.fit_transform(x)
                model = LogisticRegression(max_iter=100_000, warm_start=warm)
                for penalty in probe.penalties:
                    model.set_params(C=penalty).fit(standardised, labels)
                    weight = model.coef_ / scaler.scale_
                    found.append((weight, model.intercept_ - weight @ scaler.mean_))
        return found

    def ours(layers: int, _: Path) -> list[Any]:
        specs = [FitSpec(layer, np.arange(rows), None, probe.penalties) for layer in range(layers)]
        fits = probe.fit(FitRequest(features, Objective(labels, classes), specs, Training(), SEED))
        return [[tensor.numpy() for tensor in fit.weights[:2]] for fit in fits if fit.weights]

    # One layer picks the setting, as the worst can be many times slower than the best.
    trials = {setting: f"trial with {setting} ({case})" for setting in THREAD_SETTINGS}
    for setting, name in trials.items():
        bench.time(name, partial(peer, setting, True, 1), None)
    best = min(trials, key=lambda setting: bench.timings[trials[setting]]["seconds"])
    bench.facts[f"scikit-learn's best setting ({case})"] = best
    found = bench.time(f"layerprobe ({case})", partial(ours, layers), partial(ours, 1))
    problems = [(x, labels, penalty) for x in vectors for penalty in probe.penalties]
    for name, warm in ((f"scikit-learn ({case})", False), (f"warm scikit-learn ({case})", True)):
        expected = bench.time(name, partial(peer, best, warm, layers), None)
        excess = max(
            penalised_loss(*problem, *mine) - penalised_loss(*problem, *theirs)
            for problem, mine, theirs in zip(problems, found, expected, strict=True)
        )
        bench.agree(f"largest excess over the objective of {name}", excess, 1e-4)
        bench.compare(f"layerprobe ({case})", name)


def main() -> None:
    cases = dict.fromkeys(CASES, measure)
    cases |= {"nested": measure_nested, **dict.fromkeys(SOLVER_CASES, measure_solver)}
    parser = harness.parser(__doc__)
    parser.add_argument("--case", action="append", choices=cases, help="repeatable; default: all")
    arguments = parser.parse_args()
    with harness.bench("probes", arguments) as bench:
        bench.facts["rows"] = rows = bench.size(6000, 1500)
        for case in arguments.case or cases:
            cases[case](bench, case, rows)


if __name__ == "__main__":
    main()
