"""One layer sweep, from text to scores, here and in lmprobe: SmolLM2-135M on `cities`.

Both sides load the model inside the timing, start with an empty cache, fit a logistic probe on
each layer's last token in float32, and score the same dev and test rows. layerprobe also probes
the embedding, chooses each probe's penalty on dev, and computes intervals. lmprobe fits one
penalty, through `Probe.sweep_layers` as its README shows. `make bench-lmprobe` installs it.
"""

import os
from contextlib import nullcontext
from functools import partial
from importlib import import_module, metadata
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from layerprobe import api
from layerprobe.core.threads import one_blas_thread

_TUNED_BATCH_SIZE = 64


def with_splits(cities: pd.DataFrame) -> pd.DataFrame:
    """Split the statements 70/10/20, keeping each city's true and false one together."""
    city, names = pd.factorize(cities["city"])
    place = np.random.RandomState(0).permutation(len(names))[city] / len(names)
    split = np.select([place < 0.7, place < 0.8], ["train", "dev"], "test")
    return pd.DataFrame({"text": cities["statement"], "label": cities["label"], "split": split})


def our_sweep(table: pd.DataFrame, device: str, out: Path) -> pd.DataFrame:
    """Return each layer's dev and test accuracy, in percent."""
    results = api.sweep(
        harness.SMOLLM2,
        tasks=table,
        pooling="last",
        protocol="logistic",
        device=device,
        out=out / "run",
        cache=out / "cache",
        progress=False,
    )
    rows = results.table[results.table["metric"].isin(["devacc", "acc"])]
    scores = rows.pivot_table("value", rows["layers"].astype(int), "metric")
    return scores.rename(columns={"devacc": "dev", "acc": "test"})[["dev", "test"]]


def lmprobe_sweep(table: pd.DataFrame, device: str, tuned: bool, out: Path) -> pd.DataFrame:
    """Return the same from lmprobe, whose layer i is our layer i + 1.

    If `tuned`, it gets larger batches, and scikit-learn's matrix routines get one thread while the
    model keeps them all. By default their thread pools fight.
    """
    lmprobe = import_module("lmprobe")  # it is only in its own environment
    os.environ["LMPROBE_CACHE_DIR"] = str(out)
    cache = import_module("lmprobe.cache")
    cache.set_cache_backend(str(out))
    cache.clear_header_cache()
    cache.clear_mask_cache()
    import_module("lmprobe.backends").clear_local_model_cache()
    splits = {str(name): rows for name, rows in table.groupby("split")}
    train = splits.pop("train")
    with one_blas_thread() if tuned else nullcontext():
        sweep = lmprobe.Probe.sweep_layers(
            model=harness.SMOLLM2,
            positive_prompts=train["text"][train["label"] == 1].tolist(),
            negative_prompts=train["text"][train["label"] == 0].tolist(),
            layers="all",
            pooling="last_token",
            classifier="logistic_regression",
            device=device,
            random_state=0,
            **({"batch_size": _TUNED_BATCH_SIZE} if tuned else {}),
        )
        scores = {
            name: sweep.score(rows["text"].tolist(), rows["label"].tolist())
            for name, rows in splits.items()
        }
    return 100 * pd.DataFrame(scores).rename(index=lambda layer: layer + 1)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--cities", type=Path, help="cities.csv; by default the test data's")
    parser.add_argument("--lmprobe", choices=["tuned", "default"], default="tuned")
    arguments = parser.parse_args()
    rounds, arguments.repeats = arguments.repeats, 1  # so that the two sides take turns
    cities = harness.cities(arguments.cities)
    table, few = with_splits(cities[: arguments.size]), with_splits(cities[:40])
    with harness.bench(f"truth-sweep-{arguments.lmprobe}", arguments) as bench:
        bench.facts |= {"rows": len(table), "lmprobe": metadata.version("lmprobe")}
        device, is_tuned, scores = str(bench.device), arguments.lmprobe == "tuned", {}
        for turn in range(rounds):
            # A small run first, so that neither side pays for its imports.
            warm_up = partial(our_sweep, few, device) if turn == 0 else None
            sweep = partial(our_sweep, table, device)
            scores["layerprobe"] = bench.time("layerprobe", sweep, warm_up)
            warm_up = partial(lmprobe_sweep, few, device, is_tuned) if turn == 0 else None
            sweep = partial(lmprobe_sweep, table, device, is_tuned)
            scores["lmprobe"] = bench.time("lmprobe", sweep, warm_up)
        print(pd.concat(scores, axis=1).round(1).to_string())
        for side, by_layer in scores.items():
            best = by_layer.sort_values("dev", ascending=False, kind="stable").head(1)
            bench.facts[f"{side}: dev's layer"] = int(best.index[0])
            bench.facts[f"{side}: its test accuracy"] = round(float(best["test"].iloc[0]), 1)
        bench.compare("layerprobe", "lmprobe")


if __name__ == "__main__":
    main()
