"""Times our side of one benchmark for release.py, and prints the seconds as JSON.

It runs with either version on the path, so it uses only names that both have.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness

Timed = Iterator[tuple[str, float]]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def store(folder: Path) -> Timed:
    from benchmarks import store
    from layerprobe.store.array import ReadBuffer

    rows, names = 400_000, vars(store)
    values = np.random.default_rng(0).standard_normal((rows, store.WIDTH), np.float32).astype("f2")
    layout = (names.get("Layout") or names["ArrayLayout"]).plan(
        "tokens", rows, store.WIDTH, "float16"
    )
    start = time.perf_counter()
    array = store.write_store(values, layout, folder)
    yield "store, write", time.perf_counter() - start
    read = partial(array.read, buffer=ReadBuffer())
    yield "store, read", seconds(partial(store.read_blocks, read, rows, False, folder))


def probes(_: Path) -> Timed:
    from layerprobe.evaluation.protocols import PROTOCOLS
    from tests.support.plain_probe import fast_fits, noisy_classes

    cases = {"logistic regression": ("senteval", 2), "MLP of 50": ("senteval-mlp", 2)}
    for case, (name, classes) in cases.items():
        training = PROTOCOLS[name].training
        training = replace(training, max_epoch=2 * training.epoch_size)
        features, labels, split = noisy_classes(13, 6000, 768, classes, "cpu")
        rest = labels, classes, split, (1e-5, 1e-4, 1e-3, 1e-2), training, 1111
        fast_fits(features[:1], *rest)  # compiles the steps
        yield case, seconds(partial(fast_fits, features, *rest))


def extraction(folder: Path) -> Timed:
    from layerprobe.extraction.settings import Settings
    from tests.support.models import save_transformer, word_piece_tokenizer

    text, settings = harness.sentences(256)[0], Settings(device="cpu", keep="tokens")
    model = save_transformer(folder / "bert", "bert", word_piece_tokenizer(text))
    extract = partial(harness.extract, settings.open_encoder(model))
    extract(text[:16], settings, folder / "warm-up")
    yield "BERT-base", seconds(partial(extract, text, settings, folder))


if __name__ == "__main__":
    case = {"store": store, "probes": probes, "extraction": extraction}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(dict(case(Path(scratch)))))
