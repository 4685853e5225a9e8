"""A whole sweep of BERT-base: 13 layers, 2 poolings and 3 starter tasks.

The peer is a script that caches pooled hidden states and trains one probe at a time. Both sides
load the model inside the timing.
"""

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
from layerprobe.evaluation.protocols import PROTOCOLS
from layerprobe.extraction.job import load_task
from layerprobe.extraction.settings import Settings
from tests.support.models import save_transformer, word_piece_tokenizer
from tests.support.plain_probe import Split, plain_fit

TASKS = "starter-length,starter-bigram-shift,starter-tense"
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
    split = Split(examples.rows("train"), examples.rows("dev"))
    fits = [
        plain_fit(features, labels, len(examples.classes), split, penalty, protocol.training, 1111)
        for penalty in protocol.penalties(examples.task)
    ]
    test = torch.as_tensor(np.flatnonzero(examples.splits == "test"))
    guesses = max(fits, key=lambda fit: fit[0])[1](features[test]).argmax(1)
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


def our_sweep(folder: Path, limit: int, device: torch.device, out: Path) -> Scores:
    settings: dict[str, Any] = {"limit": limit, "device": str(device), "dtype": "float32"}
    table = api.sweep(
        folder,
        tasks=TASKS,
        pooling="mean,max",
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
    with harness.bench("sweep", parser.parse_args()) as bench:
        bench.facts["rows in each split, at most"] = limit = bench.size(1000, 256)
        tasks = [load_task(task, Settings(limit=limit)) for task in select_tasks(TASKS)]
        tokenizer = word_piece_tokenizer(text for task in tasks for text in task.sentences)
        folder = save_transformer(bench.scratch / "bert-base", "bert", tokenizer)
        ours, warm_up = (partial(our_sweep, folder, rows, bench.device) for rows in (limit, 32))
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
