"""All 7 layers of MiniLM on MTEB's Banking77: one sweep here, against mteb once for each layer.

Both sides run in float32, on the mean of a layer's tokens at unit length, and load the model once
inside the timing. mteb gets the whole model's hidden states, or with `--peer cut` a model that
stops at the layer. layerprobe starts with an empty cache, and also computes intervals and writes
its report. scikit-learn gets one thread on both sides, since its pools otherwise fight.

`--size N` keeps the first N of the 77 classes. With all of them, the scores are also checked
against the test data's reference scores.
"""

import os
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from datasets import Dataset, DatasetDict
from mteb import SentenceTransformerEncoderWrapper, evaluate
from mteb.tasks.classification.eng.banking77_classification import Banking77Classification
from threadpoolctl import threadpool_limits

from benchmarks import harness
from layerprobe import api
from layerprobe.core.threads import sklearn_threads

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS = range(7)
_TOLERANCE = 0.2


def banking77(folder: Path, classes: int) -> Any:
    """Return mteb's own task, loaded with the first `classes` classes of the authors' files."""
    tables = {split: pd.read_csv(folder / f"{split}.csv") for split in ("train", "test")}
    numbers = {name: i for i, name in enumerate(sorted(set(tables["train"]["category"]))[:classes])}
    splits = DatasetDict()
    for split, table in tables.items():
        rows = table[table["category"].isin(numbers)]
        labels = rows["category"].map(numbers).tolist()
        splits[split] = Dataset.from_dict({"text": rows["text"].tolist(), "label": labels})
    task: Any = Banking77Classification()
    task.dataset, task.data_loaded = splits, True
    task.check_if_dataset_is_superseded = lambda: None  # the published scores are on this version
    return task


def our_sweep(task: Any, device: str, out: Path) -> "pd.Series[float]":
    """Return each layer's accuracy, in percent."""
    results = api.sweep(
        MINILM,
        tasks=task,
        layers=list(LAYERS),
        pooling="mean/l2",
        precision="fp32",
        dtype="float32",
        device=device,
        out=out / "run",
        cache=out / "cache",
        progress=False,
    )
    return pd.Series(results.scores().iloc[:, 0].to_numpy(), LAYERS)


class OneLayer(SentenceTransformerEncoderWrapper):
    """mteb's own wrapper of MiniLM, with one layer's tokens in place of the last one's."""

    def __init__(self, device: str, cut: bool) -> None:
        super().__init__(MINILM, device=device)
        self._network: Any = self.model[0].auto_model
        self._blocks, self._cut = list(self._network.encoder.layer), cut
        self._threads, self._layer = torch.get_num_threads(), len(self._blocks)
        for layer, module in enumerate([self._network.embeddings, *self._blocks]):
            module.register_forward_hook(partial(self._keep, layer))
        # sentence-transformers calls the network's `forward` itself, which skips a hook there.
        self._network.encoder.register_forward_hook(self._substitute)

    def choose(self, layer: int) -> None:
        """Give this layer's vectors from now on."""
        self._layer = layer
        if self._cut:
            self._network.encoder.layer = torch.nn.ModuleList(self._blocks[:layer])

    def _keep(self, layer: int, module: Any, inputs: Any, output: Any) -> None:
        if layer == self._layer:
            self._tokens = output[0] if isinstance(output, tuple) else output

    def _substitute(self, module: Any, inputs: Any, output: Any) -> None:
        output["last_hidden_state"] = self._tokens

    def encode(self, *arguments: Any, **options: Any) -> Any:
        """Encode on all the threads, whatever scikit-learn is held to."""
        with threadpool_limits(self._threads):
            return super().encode(*arguments, **options)


def mteb_runs(task: Any, device: str, cut: bool, out: Path) -> "pd.Series[float]":
    """Return the same from one `mteb.evaluate` for each layer."""
    model, scores = OneLayer(device, cut), {}
    for layer in LAYERS:
        model.choose(layer)
        with sklearn_threads(parallel_products=False):
            result = evaluate(
                model,
                task,
                cache=None,
                co2_tracker=False,
                show_progress_bar=False,
                encode_kwargs={"show_progress_bar": False},
            )
        scores[layer] = 100 * result[0].get_score()
    return pd.Series(scores)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--banking77", type=Path, help="its folder; by default the test data's")
    parser.add_argument("--peer", choices=["whole", "cut", "none"], default="whole")
    parser.set_defaults(repeats=1)
    arguments = parser.parse_args()
    test_data = Path(os.environ.get("LAYERPROBE_TEST_DATA", ""))
    folder = arguments.banking77 or test_data / "data/banking77"
    if not (folder / "train.csv").is_file():
        raise SystemExit(f"There is no {folder}. Pass --banking77, or set LAYERPROBE_TEST_DATA.")
    with harness.bench(f"mteb-layers-{arguments.peer}", arguments) as bench:
        classes, device = bench.size(77, 77), str(bench.device)
        task, few = banking77(folder, classes), banking77(folder, 2)
        few.n_experiments = 1  # a small run first, so that neither side pays for its imports
        bench.facts |= {"classes": classes, "mteb": metadata.version("mteb")}
        sweep, warm_up = (partial(our_sweep, one, device) for one in (task, few))
        scores = {"layerprobe": bench.time("layerprobe", sweep, warm_up)}
        if arguments.peer != "none":
            cut = arguments.peer == "cut"
            sweep, warm_up = (partial(mteb_runs, one, device, cut) for one in (task, few))
            scores["mteb"] = bench.time("mteb", sweep, warm_up)
            bench.compare("layerprobe", "mteb")
        path = test_data / "reference/mteb_layers.csv"
        if classes >= 77 and path.is_file():
            rows = pd.read_csv(path).query("task == 'banking77'")
            scores["reference"] = rows.set_index("layers")["value"]
        print(pd.concat(scores, axis=1).round(3).to_string())
        ours = scores.pop("layerprobe")
        for name, theirs in scores.items():
            bench.agree(f"largest gap to {name}", (ours - theirs).abs().max(), _TOLERANCE)


if __name__ == "__main__":
    main()
