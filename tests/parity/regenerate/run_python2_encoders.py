"""Write the expected vectors of Skip-Thought and SIF by running their authors' Python 2 code.

Usage: python2.7 run_python2_encoders.py CHECKOUTS, where CHECKOUTS holds the folders skip-thoughts
and SIF. It also writes Skip-Thought's weights, whose official files are Python 2 pickles.
"""

import argparse
import functools
import io
import json
import os
import pickle
import sys

import numpy as np

PARITY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
INPUTS = os.path.join(PARITY, "inputs")


def read_lines(name):
    with io.open(os.path.join(INPUTS, name), encoding="utf-8") as file:
        return file.read().splitlines()


def save(name, cases):
    """Write expected/NAME.json, with one line for each case."""
    lines = [
        '"%s": %s' % (case, json.dumps(np.round(values.astype(float), 7).tolist()))
        for case, values in sorted(cases.items())
    ]
    with open(os.path.join(PARITY, "expected", name + ".json"), "w") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


def write_skipthought(folder, words):
    rng, width = np.random.RandomState(5), 5
    words = ["<eos>", "UNK"] + words
    with io.open(os.path.join(folder, "dictionary.txt"), "w", encoding="utf-8") as file:
        file.write("\n".join(words) + "\n")
    for model, size, prefixes in [("uni", 6, ["encoder"]), ("bi", 3, ["encoder", "encoder_r"])]:
        table = np.empty(len(words), object)
        for row in range(len(words)):
            table[row] = rng.normal(0, 1, (1, width) if row % 2 else width).astype("float32")
        np.save(os.path.join(folder, model[0] + "table.npy"), table)
        weights = {"Wemb": np.zeros((2, width), "float32")}
        for prefix in prefixes:
            for name, rows in [("W", [width]), ("U", [size]), ("b", [])]:
                for ending, columns in [("", [2 * size]), ("x", [size])]:
                    values = rng.normal(0, 0.5, rows + columns).astype("float32")
                    weights[prefix + "_" + name + ending] = values
        np.savez(os.path.join(folder, model + "_skip.npz"), **weights)
        with open(os.path.join(folder, model + "_skip.npz.pkl"), "wb") as file:
            pickle.dump({"n_words_src": 2, "dim": size, "dim_word": width, "encoder": "gru"}, file)


def run_skipthought(checkouts, folder, sentences):
    """Return (sentences, width) of combine-skip, for each setting."""
    sys.path.insert(0, os.path.join(checkouts, "skip-thoughts"))
    import skipthoughts

    np.load = functools.partial(np.load, allow_pickle=True)
    skipthoughts.preprocess = list  # the sentences are tokenised already
    skipthoughts.path_to_tables = folder + os.sep
    skipthoughts.path_to_umodel = os.path.join(folder, "uni_skip.npz")
    skipthoughts.path_to_bmodel = os.path.join(folder, "bi_skip.npz")
    model = skipthoughts.load_model()
    return {
        "use_norm=%d,use_eos=%d" % (norm, eos): skipthoughts.encode(
            model, sentences, use_norm=norm, use_eos=eos, verbose=False
        )
        for norm in (0, 1)
        for eos in (0, 1)
    }


def run_sif(checkouts, vectors, counts, sentences):
    """Return (sentences, width), with the first principal component removed."""
    sys.path.insert(0, os.path.join(checkouts, "SIF", "src"))
    import data_io
    import SIF_embedding

    words, table = data_io.getWordmap(vectors)
    ids, mask = data_io.prepare_data([data_io.getSeq(line, words) for line in sentences])
    weights = data_io.seq2weight(ids, mask, data_io.getWeight(words, data_io.getWordWeight(counts)))
    return {"output": SIF_embedding.SIF_embedding(table, ids, weights, argparse.Namespace(rmpc=1))}


if __name__ == "__main__":
    checkouts, folder = sys.argv[1], os.path.join(INPUTS, "skipthought")
    if not os.path.isdir(folder):
        os.mkdir(folder)
    vocabulary = [line.split()[0] for line in read_lines("vectors.txt")]
    write_skipthought(folder, vocabulary)
    save("skipthought", run_skipthought(checkouts, folder, read_lines("sentences.txt")))

    # The authors give an unknown word the table's last vector, where layerprobe drops it.
    known = [
        line.encode("utf-8")
        for line in read_lines("sentences.txt")
        if set(line.split()) <= set(vocabulary)
    ]
    vectors, counts = os.path.join(INPUTS, "vectors.txt"), os.path.join(INPUTS, "counts.txt")
    save("sif", run_sif(checkouts, vectors, counts, known))
