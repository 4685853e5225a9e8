"""Random weights in the official layouts of the encoders that are built on word vectors."""

import gzip

import numpy as np
import torch

PMEAN_FILES = (
    "glove.840B.300d.txt.gz",
    "G.utf8.gz",
    "Komninos.attract-repel.gz",
    "english-morph-fitted.txt.simple.gz",
)


def words_of(sentences, share=1.0, seed=0):
    """A random `share` of the words in the sentences."""
    words = sorted({word for sentence in sentences for word in sentence.split()})
    generator = np.random.default_rng(seed)
    return [word for word in words if generator.random() < share]


def random_table(words, width, seed=0):
    vectors = np.random.default_rng(seed).normal(0, 0.4, (len(words), width)).astype(np.float32)
    return dict(zip(words, vectors, strict=True))


def as_text(table):
    rows = (" ".join([word, *map(str, vector)]) + "\n" for word, vector in table.items())
    return "".join(rows).encode()


def as_binary(table, between=b""):
    header = f"{len(table)} {len(next(iter(table.values())))}\n".encode()
    return header + b"".join(w.encode() + b" " + v.tobytes() + between for w, v in table.items())


def save_vectors(path, words, width, seed=0):
    """Write GloVe's text format, and return the table."""
    table = random_table(words, width, seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(as_text(table), 1) if path.suffix == ".gz" else as_text(table))
    return table


def save_pmean(folder, sentences, width):
    """Four tables that each lack other words. The last two are in lower case."""
    lower = [sentence.lower() for sentence in sentences]
    return [
        save_vectors(folder / name, words_of(lower if i > 1 else sentences, 0.8, i), width, i)
        for i, name in enumerate(PMEAN_FILES)
    ]


def save_infersent(folder, words, width, size):
    """Returns the table and the BiLSTM."""
    table = save_vectors(folder / "vectors.txt", ["<s>", "<p>", *words, "</s>", "</p>"], width)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        lstm = torch.nn.LSTM(width, size, bidirectional=True).requires_grad_(False)
    state = {f"enc_lstm.{name}": values for name, values in lstm.state_dict().items()}
    torch.save(state, folder / "model.pkl", _use_new_zipfile_serialization=False)
    return table, lstm


def save_skipthought(folder, words, width, size):
    """`size` is uni-skip's, and twice bi-skip's. Returns each model's table and GRU weights."""
    folder.mkdir(parents=True, exist_ok=True)
    words, generator, models = ["<eos>", "UNK", *words], np.random.default_rng(0), {}
    (folder / "dictionary.txt").write_bytes("".join(f"{word}\n" for word in words).encode())
    for model, prefixes in {"uni": ["encoder"], "bi": ["encoder", "encoder_r"]}.items():
        table, entries = random_table(words, width, len(prefixes)), np.empty(len(words), object)
        for row, vector in enumerate(table.values()):
            entries[row] = vector[None] if row % 2 else vector
        np.save(folder / f"{model[0]}table.npy", entries)
        hidden = size // len(prefixes)
        weights = {
            f"{prefix}_{name}{ending}": generator.normal(0, hidden**-0.5, (*rows, columns))
            for prefix in prefixes
            for name, rows in {"W": [width], "U": [hidden], "b": []}.items()
            for ending, columns in {"": 2 * hidden, "x": hidden}.items()
        }
        weights = {name: values.astype(np.float32) for name, values in weights.items()}
        np.savez(folder / f"{model}_skip.npz", **weights)
        models[model] = table, weights
    return models
