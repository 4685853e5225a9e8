"""`python -m tests.promises.freeze` keeps a store and a run in a new format. Never redo an old one.

The expected vectors come from plain transformers.
"""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import AutoModel

import layerprobe
from layerprobe.results import folder as run_folder
from layerprobe.store import root
from tests.support.models import TINY, generated_sentences, save_transformer, word_piece_tokenizer
from tests.support.user_data import reviews, treebank

TEXTS = ["The owls hunt.", "", "A café, well known", "The owls hunt."]


def freeze():
    tokenizer = word_piece_tokenizer(generated_sentences(300))
    Path("model").mkdir()
    save_transformer(Path("model"), "bert", tokenizer, **TINY)
    layerprobe.extract("./model", TEXTS, layers="0,2", out="kept/store")
    layerprobe.extract("./model", TEXTS, layers=3, keep="pooled", out="kept/store")
    model = AutoModel.from_pretrained("model")
    with torch.no_grad():
        states = [
            model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states
            for text in TEXTS
        ]
    means = [[layer[0].mean(0).numpy() for layer in each] for each in states]
    np.savez("kept/expected.npz", texts=TEXTS, means=means, tokens=states[2][2][0].numpy())

    table = pd.DataFrame(reviews(60), columns=["text", "label", "author"])
    table.to_csv("reviews.csv", index=False)
    table[["text"]].assign(score=np.arange(60) % 3).to_csv("scores.csv", index=False)
    Path("words.conllu").write_text(treebank(30))
    options = {"layers": "0,2", "protocol": "quick", "controls": "majority", "out": "kept/run"}
    layerprobe.sweep("./model", tasks="reviews.csv,scores.csv,words.conllu", **options)
    for drawn in ("report.html", "layers.png"):
        Path("kept/run", drawn).unlink()


if __name__ == "__main__":
    name = f"store-{root.FORMAT_VERSION}-run-{run_folder.FORMAT_VERSION}.zip"
    target = Path(__file__).absolute().with_name(name)
    if target.exists():
        raise SystemExit(f"{name} is there already.")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        freeze()
        shutil.make_archive(str(target.with_suffix("")), "zip", "kept")
