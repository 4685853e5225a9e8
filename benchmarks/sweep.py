"""A whole sweep of BERT-base: 13 layers, 2 poolings and 3 tasks.

The peer is a script that caches pooled hidden states and trains one probe at a time. Both sides
load the model inside the timing. The ratio depends on the tasks: cross-validation trains many more
probes on the same text. With SentEval's data at hand one of the three has it, as 6 of its 20
classification and probing tasks do. Offline, all three are starter tasks with one split.
"""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks import harness
from layerprobe import api
from layerprobe.datasets.catalogue import select_tasks
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.folds import make_folds
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.extraction.job import load_task
from layerprobe.extraction.settings import Settings
from tests.support.models import save_transformer, word_piece_tokenizer
from tests.support.plain_probe import Split, plain_fit

REAL, OFFLINE = "TREC,BigramShift,Tense", "starter-length,starter-bigram-shift,starter-tense"
Scores = dict[tuple[str, str, str], float]


@torch.no_grad()
def pooled_states(model: Any, tokenizer: Any, text: list[str]) -> dict[str, torch.Tensor]:
    """(layers, sentences, width) for each pooling."""
    means, maxima = [], []
    for start in range(0, len(text), 32):
        batch = tokenizer(text[start : start + 32], padding=True, return_tensors="pt")
        states = torch.stack(
            model(**batch.to(model.device), output_hidden_states=True).hidden_states
        )
        mask = batch["attention_mask"][..., None]
        means.append((states * mask).sum(2) / mask.sum(1))
        maxima.append(states.masked_fill(mask == 0, -torch.inf).amax(2))
    return {"mean": torch.cat(means, 1), "max": torch.cat(maxima, 1)}


def plain_score(features: torch.Tensor, examples: Examples) -> float:
    """Test accuracy with the penalty that is best on dev."""
    protocol, labels = PROTOCOLS["senteval"], torch.as_tensor(examples.labels).to(features.device)
    train, penalties = examples.rows("train"), protocol.penalties(examples.task)

    def fit(split: Split, penalty: float) -> tuple[int, torch.nn.Module]:
        classes = len(examples.classes)
        return plain_fit(features, labels, classes, split, penalty, protocol.training, 1111)

    if examples.task.scheme == "kfold":
        folds = [Split(*fold) for fold in make_folds(examples, train, protocol.kfold, 1111)]
        means = [np.mean([fit(f, each)[0] / len(f.dev) for f in folds]) for each in penalties]
        best = penalties[np.round(100 * np.array(means), 2).argmax()]
        model = fit(Split(train, train[:0]), best)[1]
    else:
        fits = [fit(Split(train, examples.rows("dev")), penalty) for penalty in penalties]
        model = max(fits, key=lambda each: each[0])[1]
    test = torch.as_tensor(np.flatnonzero(examples.splits == "test"))
    guesses = model(features[test]).argmax(1)
    return 100 * float((guesses == labels[test]).double().mean())


def plain_sweep(folder: Path, tasks: list[Examples], device: torch.device, out: Path) -> Scores:
    model = AutoModel.from_pretrained(folder).to(device).eval()
    tokenizer, scores = AutoTokenizer.from_pretrained(folder), {}
    for examples in tasks:
        for pooling, layers in pooled_states(model, tokenizer, examples.sentences).items():
            np.save(out / f"{examples.task.name}-{pooling}.npy", layers.cpu().numpy())
            for layer, features in enumerate(layers):
                scores[examples.task.name, str(layer), pooling] = plain_score(features, examples)
    return scores


def our_sweep(
    folder: Path, tasks: str, data: Path | None, limit: int, device: torch.device, out: Path
) -> Scores:
    settings: dict[str, Any] = {"limit": limit, "device": str(device), "dtype": "float32"}
    table = api.sweep(
        folder,
        tasks=tasks,
        data=data,
        pooling="mean,max",
        protocol="senteval",
        out=out / "run",
        cache=out,
        keep="pooled",
        **settings,
    ).table
    rows = table[table["metric"] == "acc"][["task", "layers", "pooling", "value"]].to_numpy()
    return {(task, layer, pooling): value for task, layer, pooling, value in rows}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.set_defaults(repeats=1)
    shared = os.environ.get("LAYERPROBE_TEST_DATA")
    parser.add_argument("--tasks", default=REAL if shared else OFFLINE, help="split or k-fold ones")
    arguments, data = parser.parse_args(), Path(shared, "data/senteval") if shared else None
    with harness.bench("sweep", arguments) as bench:
        bench.facts["tasks"] = names = arguments.tasks
        bench.facts["rows in each split, at most"] = limit = bench.size(1000, 256)
        tasks = [load_task(task, Settings(data=data, limit=limit)) for task in select_tasks(names)]
        tokenizer = word_piece_tokenizer(text for task in tasks for text in task.sentences)
        folder = save_transformer(bench.scratch / "bert-base", "bert", tokenizer)
        ours, warm_up = (
            partial(our_sweep, folder, names, data, rows, bench.device) for rows in (limit, 100)
        )
        found = bench.time("layerprobe", ours, warm_up)
        # The sweep above has warmed the process and the device for the peer too.
        expected = bench.time(
            "plain script", partial(plain_sweep, folder, tasks, bench.device), None
        )
        gaps = [abs(found[cell] - score) for cell, score in expected.items()]
        bench.agree("largest gap in test accuracy, in points", max(gaps), 0.5)
        bench.compare("layerprobe", "plain script")


if __name__ == "__main__":
    main()
