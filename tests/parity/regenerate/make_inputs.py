"""Write the made-up tasks, word vectors and weights in ../inputs, in their official formats.

Skip-Thought's files are Python 2 pickles, so run_python2_encoders.py writes those.
"""

import json
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import torch

INPUTS = Path(__file__).parents[1] / "inputs"
WORDS = ["".join(letters) for letters in product("bdgkmnpt", "aeiou")]
WIDTH = 8
# These have a cased word, words without a vector, a word without a count, shared beginnings and
# endings, a repeat, ELMo's boundary tokens, and a word whose 48th byte is inside a character.
SENTENCES = [
    "ba de gi ko mu .",
    "ba de gi",
    "Ba na zzz pe ko mu .",
    "tu",
    "zzz",
    "ti ti naïve , 猫 ma ke bo bu da .",
    "ba de gi",
    f"<S> x{'é' * 30} go </S>",
]


def write_lines(name, lines):
    path = INPUTS / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def write_word_vectors(rng):
    # InferSent 2's end token, </p>, is left out, as its official vectors seem to lack it.
    words = [*WORDS, "Ba", ".", ",", "naïve", "猫", "<s>", "</s>", "<p>"]
    # Sixteenths add up exactly in any order. They are large so that a probe learns in few steps.
    table = np.round(rng.normal(0, 3, (len(words), WIDTH)) * 16) / 16
    rows = zip(words, table, strict=True)
    write_lines("vectors.txt", [" ".join([word, *map(str, vector)]) for word, vector in rows])
    write_lines("counts.txt", [f"{word} {9000 // rank**2}" for rank, word in enumerate(WORDS, 1)])


def sentence(rng, label=0, classes=1):
    """Return two to six words, most of them from the label's share of the vocabulary."""
    typical = WORDS[label::classes][:4] if classes > 1 else WORDS
    sources = [typical if rng.rand() < 0.6 else WORDS for _ in range(rng.randint(2, 7))]
    return " ".join(rng.choice(source) for source in sources)


def pairs(rng, count):
    """Yield two sentences and a similarity from 0 to 1, which follows the words that they share."""
    for _ in range(count):
        first, similarity = sentence(rng), rng.rand()
        second = [word if rng.rand() < similarity else rng.choice(WORDS) for word in first.split()]
        # Equal sentences would tie at a cosine of 1, and rounding would decide their ranks.
        second += list(rng.choice(WORDS, rng.randint(1, 3)))
        yield first, " ".join(second), similarity


def write_single_sentence_tasks(rng):
    write_lines("senteval/downstream/CR/custrev.pos", [sentence(rng, 1, 2) for _ in range(150)])
    write_lines("senteval/downstream/CR/custrev.neg", [sentence(rng, 0, 2) for _ in range(110)])
    # SentEval numbers the labels in their order as strings, so 10 comes before 8.
    for name, labels in {"tree_depth": ["8", "9", "10"], "word_content": WORDS[:4]}.items():
        lines = []
        for split, count in {"tr": 300, "va": 100, "te": 100}.items():
            for label in rng.randint(len(labels), size=count):
                lines.append(f"{split}\t{labels[label]}\t{sentence(rng, label, len(labels))}")
        write_lines(f"senteval/probing/{name}.txt", lines)


def write_pair_tasks(rng):
    folder = "senteval/downstream"
    for split, count in {"train": 260, "test": 100}.items():
        lines = [f"{int(s > 0.4)}\t0\t0\t{a}\t{b}" for a, b, s in pairs(rng, count)]
        write_lines(f"{folder}/MRPC/msr_paraphrase_{split}.txt", ["label\tid\tid\ta\tb", *lines])
    labels = ["CONTRADICTION", "NEUTRAL", "ENTAILMENT"]
    for split, count in {"train": 200, "trial": 80, "test_annotated": 80}.items():
        lines = [
            f"0\t{a}\t{b}\t{1 + 4 * s:.1f}\t{labels[int(3 * s)]}" for a, b, s in pairs(rng, count)
        ]
        write_lines(f"{folder}/SICK/SICK_{split}.txt", ["id\ta\tb\tscore\tlabel", *lines])
    for split, count in {"train": 100, "dev": 40, "test": 40}.items():
        lines = [f"-\t-\t-\t0\t{5 * s:.1f}\t{a}\t{b}" for a, b, s in pairs(rng, count)]
        write_lines(f"{folder}/STS/STSBenchmark/sts-{split}.csv", lines)
    for split, count in {"train": 200, "dev": 80, "test": 80}.items():
        first, second, scores = zip(*pairs(rng, count), strict=True)
        write_lines(f"{folder}/SNLI/s1.{split}", first)
        write_lines(f"{folder}/SNLI/s2.{split}", second)
        write_lines(f"{folder}/SNLI/labels.{split}", [labels[int(3 * s)].lower() for s in scores])
    for subset, count in {"FNWN": 15, "headlines": 40, "OnWN": 25}.items():
        rows = list(pairs(rng, count))
        gold = [f"{5 * s:.1f}" for _, _, s in rows]
        gold[3] = ""  # a pair that was never scored
        year = f"{folder}/STS/STS13-en-test"
        write_lines(f"{year}/STS.input.{subset}.txt", [f"{a}\t{b}" for a, b, _ in rows])
        write_lines(f"{year}/STS.gs.{subset}.txt", gold)


def write_elmo(rng):
    filters, characters, features, cell, projection = [[1, 2], [2, 3], [4, 5]], 4, 10, 6, 4
    options = {
        "char_cnn": {
            "activation": "relu",
            "embedding": {"dim": characters},
            "filters": filters,
            "max_characters_per_token": 50,
            "n_characters": 262,
            "n_highway": 2,
        },
        "lstm": {
            # The official clips, of 3, would hardly ever be reached by so small a model.
            "cell_clip": 0.8,
            "proj_clip": 0.5,
            "dim": cell,
            "n_layers": 2,
            "projection_dim": projection,
            "use_skip_connections": True,
        },
    }
    write_lines("elmo/options.json", [json.dumps(options)])
    shapes = {
        "char_embed": (261, characters),
        "CNN_proj/W_proj": (features, projection),
        "CNN_proj/b_proj": (projection,),
    }
    for number, (width, channels) in enumerate(filters):
        shapes[f"CNN/W_cnn_{number}"] = (1, width, characters, channels)
        shapes[f"CNN/b_cnn_{number}"] = (channels,)
    for layer, part in product((0, 1), ("carry", "transform")):
        shapes[f"CNN_high_{layer}/W_{part}"] = (features, features)
        shapes[f"CNN_high_{layer}/b_{part}"] = (features,)
    for direction, layer in product((0, 1), (0, 1)):
        prefix = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
        shapes[f"{prefix}/W_0"] = (2 * projection, 4 * cell)
        shapes[f"{prefix}/B"] = (4 * cell,)
        shapes[f"{prefix}/W_P_0"] = (cell, projection)
    with h5py.File(INPUTS / "elmo/weights.hdf5", "w") as file:
        for name, shape in shapes.items():
            file[name] = rng.normal(0, 0.4, shape).astype(np.float32)


def write_infersent(rng):
    size = 4
    shapes = {"weight_ih": [WIDTH], "weight_hh": [size], "bias_ih": [], "bias_hh": []}
    state = {}
    for (name, columns), side in product(shapes.items(), ("", "_reverse")):
        values = rng.normal(0, 0.2, (4 * size, *columns)).astype(np.float32)
        state[f"enc_lstm.{name}_l0{side}"] = torch.from_numpy(values)
    torch.save(state, INPUTS / "infersent.pkl", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    write_lines("sentences.txt", SENTENCES)
    write_word_vectors(np.random.RandomState(0))
    write_single_sentence_tasks(np.random.RandomState(1))
    write_pair_tasks(np.random.RandomState(2))
    write_elmo(np.random.RandomState(3))
    write_infersent(np.random.RandomState(4))
