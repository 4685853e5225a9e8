"""`python -m tests.promises.freeze_sweeps NAME` keeps finished sweeps that must stay finished.

Run it with a released layerprobe on the path. The archive has the sweeps' inputs, their stores
and their run folder, so that a later release can run the same commands again.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import layerprobe
from tests.support.models import TINY, generated_sentences, save_transformer, word_piece_tokenizer
from tests.support.user_data import reviews, treebank

PROTOCOLS = ["senteval", "senteval-fast", "senteval-mlp", "perone", "perone-logreg", "sklearn"]
SWEEPS = [
    *({"tasks": "split.csv", "protocol": name} for name in PROTOCOLS),
    {"tasks": "split.csv", "protocol": "senteval-fast", "controls": "all", "seeds": 2},
    {"tasks": "split.csv", "protocol": "senteval-fast", "layers": "mix:all"},
    {"tasks": "words.conllu", "protocol": "quick", "controls": "selectivity"},
    {"tasks": "words.conllu@target=depth", "protocol": "senteval-fast"},
    {"tasks": "folds.csv,scores.csv,pairs.csv", "protocol": "quick"},
    {"tasks": "starter-tense", "protocol": "quick", "limit": 20, "seed": 7, "keep": "pooled"},
    {"tasks": "split.csv", "protocol": "quick", "layers": "avg:1+2", "pooling": "max/standardize"},
]


def run(options):
    """Run one of the archive's sweeps in the current folder."""
    return layerprobe.sweep("./model", cache="cache", out="run", **{"layers": "2", **options})


def freeze():
    Path("model").mkdir()
    save_transformer(Path("model"), "bert", word_piece_tokenizer(generated_sentences(30)), **TINY)
    table = pd.DataFrame(reviews(45), columns=["text", "label", "author"])[["text", "label"]]
    table.to_csv("folds.csv", index=False)
    table["split"] = np.repeat(["train", "dev", "test"], 15)
    table.to_csv("split.csv", index=False)
    table.assign(text2=table["text"].str.upper()).to_csv("pairs.csv", index=False)
    table[["text"]].assign(score=np.arange(45) % 3).to_csv("scores.csv", index=False)
    Path("words.conllu").write_text(treebank(20))
    sweeps = []
    for options in SWEEPS:
        scores = run(options).table[["task", "metric", "value"]].dropna()
        sweeps.append({"options": options, "scores": scores.to_numpy().tolist()})
    Path("sweeps.json").write_text(json.dumps(sweeps))
    for drawn in ("report.html", "layers.png"):
        Path("run", drawn).unlink()


if __name__ == "__main__":
    target = Path(__file__).absolute().with_name("sweeps") / sys.argv[1]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        freeze()
        shutil.make_archive(str(target), "zip")
