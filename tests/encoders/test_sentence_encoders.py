"""Skip-Thought and InferSent, against the authors' outputs and plain implementations."""

import json
import os
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.infersent import files as infersent_files
from layerprobe.encoders.infersent.network import InferSentNetwork
from layerprobe.encoders.recurrent import RecurrentWeights, untrained_recurrent_weights
from layerprobe.encoders.skipthought import files as skipthought_files
from layerprobe.encoders.skipthought.network import SkipThoughtNetwork
from layerprobe.encoders.vectors.sources import SOURCES
from tests.support.word_models import save_infersent, save_skipthought, save_vectors, words_of

FOLDER = Path("model")
WORDS = ["the", "cat", "eats", "do", "n't", "don", "'t", ".", "``", "''"]
SAVERS = {"skipthought": save_skipthought, "infersent": save_infersent}


@pytest.fixture(autouse=True)
def _loopback_sources(server, monkeypatch):
    monkeypatch.setattr(infersent_files, "MIRROR", server.url)
    monkeypatch.setattr(skipthought_files, "MIRRORS", [f"{server.url}/gone", server.url])
    for key, source in SOURCES.items():
        monkeypatch.setitem(SOURCES, key, replace(source, urls=(f"{server.url}/{key}",)))


@pytest.fixture
def text(sentences, monkeypatch):
    """Several batches, with shared prefixes, a repeat and rows without any known word."""
    for network in (InferSentNetwork, SkipThoughtNetwork):
        monkeypatch.setattr(network, "cpu_batch_tokens", 70)
    return [*sentences[:10], "", "zzz", *sentences[9:20], f"{sentences[0]} {sentences[1]}"]


def run(encoder, text=("the cat",), weights=FOLDER, **settings):
    settings = {"pretokenized": True, "dtype": "float32", "layers": "all,output", **settings}
    return layerprobe.extract(encoder, text, weights=weights, **settings)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


def authors(shared, name):
    folder = shared / "fixtures" / name
    record = json.loads((folder / "expected.json").read_text("utf-8"))
    return folder, record["sentences"], record["expected"]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("eos", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
def test_skipthought_matches_the_authors(normalize, eos, shared):
    folder, text, expected = authors(shared, "skipthought")
    expected = np.array(expected[f"use_norm={normalize:d},use_eos={eos:d}"])
    for model, columns in {"combine": np.s_[:], "uni": np.s_[:8], "bi": np.s_[8:]}.items():
        options = {"model": model, "eos": eos, "normalize": normalize}
        store = run("skipthought", text, folder, options=options, layers="output")
        assert_close(store.pool("output"), expected[:, columns])


@pytest.mark.parametrize(
    ("encoder", "key"),
    [
        ("infersent", "version=1,bsize=1"),
        ("infersent@padding=faithful", "version=1,bsize=64"),
        ("infersent@padding=faithful@batch_size=1", "version=1,bsize=1"),
        ("infersent2", "version=2,bsize=1"),
        ("infersent2@padding=faithful", "version=2,bsize=64"),
    ],
)
def test_infersent_matches_the_authors(encoder, key, shared):
    folder, text, expected = authors(shared, "infersent")
    store = run(encoder, text, folder)
    assert_close(store.pool("output"), expected[key])
    assert_close(store.pool(1), expected[key.replace("=64", "=1")])


def plain_gru(weights, prefix, inputs):
    w, u, b, wx, ux, bx = (weights[f"{prefix}_{k}"] for k in ("W", "U", "b", "Wx", "Ux", "bx"))
    states = [np.zeros(len(u))]
    for x in inputs:
        reset, update = np.split(expit(x @ w + b + states[-1] @ u), 2)
        candidate = np.tanh(x @ wx + bx + reset * (states[-1] @ ux))
        states.append(update * states[-1] + (1 - update) * candidate)
    return np.array(states)[1:]


def test_skipthoughts_layers_follow_the_equations(text, sentences):
    models = save_skipthought(FOLDER, words_of(sentences, 0.8), 5, 6)
    (utable, uni), (btable, bi) = models.values()
    store = run("skipthought@normalize=false", text)
    for row, (line, output) in enumerate(zip(text, store.pool("output"), strict=True)):
        tokens = [word if word in utable else "UNK" for word in line.split()]
        assert store.sentence(row, 0).tokens == tokens
        if not tokens:
            assert not output.any()
            continue
        u, b = (np.array([table[token] for token in tokens]) for table in (utable, btable))
        states = [plain_gru(uni, "encoder", u), plain_gru(bi, "encoder", b)]
        backward = plain_gru(bi, "encoder_r", b[::-1])
        assert_close(store.sentence(row, 0).values, np.hstack([u, b]))
        assert_close(store.sentence(row, 1).values, np.hstack([*states, backward[::-1]]))
        assert_close(output, np.hstack([steps[-1] for steps in (*states, backward)]))


def test_infersents_layers_and_padding_agree_with_torch(text, sentences):
    table, lstm = save_infersent(FOLDER, words_of(sentences, 0.8), 5, 6)
    tokens = [[w for w in ["<s>", *line.split(), "</s>"] if w in table] for line in text]
    inputs = [torch.tensor(np.array([table[word] for word in row])) for row in tokens]
    states = [lstm(vectors)[0] for vectors in inputs]
    store = run("infersent@padding=faithful@batch_size=5", text)
    for row in range(len(text)):
        sentence = store.sentence(row, 1)
        assert sentence.tokens == tokens[row]
        assert [sentence.words[i] for i in sentence.token_word[~sentence.special]] == tokens[row][
            1:-1
        ]
        assert_close(sentence.values, states[row])
        assert_close(store.sentence(row, 0).values, inputs[row])
    order, output = sorted(range(len(text)), key=lambda i: -len(tokens[i])), store.pool("output")
    for batch in (order[start : start + 5] for start in range(0, len(text), 5)):
        padded = torch.nn.utils.rnn.pad_sequence([states[i] for i in batch])
        assert_close(output[batch], padded.amax(0))
    masked = run("infersent", text, keep="pooled").pool("output")
    assert_close(masked, [steps.amax(0).numpy() for steps in states])
    assert np.abs(masked - output).max() > 0.01


@pytest.mark.parametrize("encoder", ["infersent", "infersent@padding=faithful"])
@pytest.mark.parametrize("text", [["", "zebra"], ["zebra", "cat", ""]])
def test_infersent_gives_zeros_where_no_token_remains(encoder, text):
    save_infersent(FOLDER, WORDS, 5, 6)
    save_vectors(Path("bare.txt"), ["cat"], 5)
    store = run(f"{encoder}@vectors=bare.txt", text)
    assert store.pool("output").any(1).tolist() == [line == "cat" for line in text]
    assert "@vectors=unofficial-" in str(store)


def test_a_smaller_vocabulary_keeps_the_boundaries(capsys):
    save_infersent(FOLDER, WORDS, 5, 6)
    store = run("infersent@vocabulary_size=4", ["the cat eats ."])
    assert store.sentence(0, 0).tokens == ["<s>", "the", "cat", "</s>"]
    assert "coverage: glove 50.00%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoder", "pretokenized", "tokens"),
    [
        ("infersent", False, "<s> `` do n't '' . </s>"),
        ("infersent2", False, "<p> `` don 't '' . </p>"),
        ("skipthought@eos=true", False, "`` do n't UNK '' . <eos>"),
        ("skipthought", True, "UNK UNK"),
        ("skipthought@retokenize=true", True, "`` do n't UNK '' ."),
    ],
)
def test_raw_text_is_split_as_the_authors_do(encoder, pretokenized, tokens):
    (save_skipthought if "skip" in encoder else save_infersent)(FOLDER, WORDS, 5, 6)
    store = run(encoder, ['"don\'t go".'], pretokenized=pretokenized)
    assert store.sentence(0, 1).tokens == tokens.split()


@pytest.mark.parametrize("name", SAVERS)
def test_random_weights_are_seeded_and_low_precision_is_close(name):
    SAVERS[name](FOLDER, WORDS, 5, 6)
    state = torch.get_rng_state()

    def output(options="", text=("the cat eats",), **settings):
        return run(name + options, text, layers="output", **settings).pool("output")[-1]

    trained, untrained_output = output(), output("@random_init=true")
    assert_close(
        output("@random_init=true", ["do .", "the cat eats"], cache="elsewhere"), untrained_output
    )
    for other in (trained, output("@random_init=true@init_seed=1")):
        assert np.abs(untrained_output - other).max() > 0.05
    for precision in ("bf16", "fp16"):
        assert 0 < np.abs(output(precision=precision) - trained).max() < 0.02
    assert torch.equal(state, torch.get_rng_state())


def test_untrained_weights_are_spread_as_torchs_are():
    theirs = RecurrentWeights(*torch.nn.GRU(30, 400).requires_grad_(False).parameters())
    for ours, like in zip(untrained_recurrent_weights([theirs], 0)[0], theirs, strict=True):
        assert ours.shape == like.shape and not torch.equal(ours, like)
        assert ours.abs().max() <= 0.05 and abs(ours.std() / like.std() - 1) < 0.1


@pytest.mark.parametrize("name", SAVERS)
def test_a_finished_job_reads_no_weights(name, monkeypatch):
    SAVERS[name](FOLDER, WORDS, 5, 6)
    first = run(name).pool("output")
    for files in (infersent_files, skipthought_files):
        monkeypatch.setattr(
            files, "read_recurrent_weights", lambda *_: pytest.fail("weights were read")
        )
    assert_close(run(name).pool("output"), first)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("infersent@padding=zero", "masked, faithful"),
        ("infersent@batch_size=8", '"padding": "faithful"'),
        ("infersent@padding=faithful@batch_size=0", "batch_size is '0'"),
        ("infersent@vocabulary_size=1e5", "whole number"),
        ("skipthought@model=both", "combine, uni, bi"),
        ("skipthought@eos=yes", "true, false"),
    ],
)
def test_bad_options_fail_before_any_download(encoder, message):
    with pytest.raises(LayerprobeError, match=message):
        run(encoder, weights=None)


def test_a_dictionary_reads_however_it_was_saved_and_its_last_duplicate_wins():
    table = save_skipthought(FOLDER, ["one", "a\x85b", "two"], 5, 6)["uni"][0]
    lines = "\ufeff<eos>\r\nUNK \r\ncafé\r\na\x85b\r\ncafé\r\n\r\n"
    (FOLDER / "dictionary.txt").write_bytes(lines.encode())
    np.save(FOLDER / "utable.npy", np.array(list(table.values())))
    (FOLDER / "btable.npy").unlink()
    found = run("skipthought@model=uni@eos=true", ["café"]).sentence(0, 0).values
    assert_close(found, [table["two"], table["<eos>"]])


def cut(name):
    (FOLDER / name).write_bytes((FOLDER / name).read_bytes()[:-40])


def rewrite(old, new):
    path = FOLDER / "dictionary.txt"
    path.write_bytes(path.read_bytes().replace(old, new))


def change(name, **entries):
    if name.endswith(".npz"):
        np.savez(FOLDER / name, **{**np.load(FOLDER / name), **entries})
    else:
        state = torch.load(FOLDER / name)
        torch.save(state | {f"enc_lstm.{k}": v for k, v in entries.items()}, FOLDER / name)


SKIPTHOUGHT_FAULTS = {
    "not a folder with btable.npy": lambda: (FOLDER / "btable.npy").unlink(),
    "utable.npy is truncated": lambda: cut("utable.npy"),
    "bi_skip.npz is truncated": lambda: cut("bi_skip.npz"),
    "has 11 lines, but .* 12 vectors": lambda: rewrite(b"cat\n", b""),
    "no line 'UNK'": lambda: rewrite(b"UNK", b"unk"),
    "no line '<eos>'": lambda: rewrite(b"<eos>", b"eos"),
    "vector 1 .* 5 finite": lambda: np.save(FOLDER / "utable.npy", np.ones((12, 4))),
    r"encoder_r_Ux has shape \(2, 2\)": lambda: change("bi_skip.npz", encoder_r_Ux=np.eye(2)),
    "encoder_r_W is not": lambda: (FOLDER / "bi_skip.npz").write_bytes(
        (FOLDER / "uni_skip.npz").read_bytes()
    ),
    "mkdir, which is not plain data": lambda: np.save(FOLDER / "utable.npy", [MakesAFolder()]),
    "Object arrays": lambda: change("uni_skip.npz", encoder_b=[MakesAFolder()]),
}
INFERSENT_FAULTS = {
    "model.pkl is truncated": lambda: cut("model.pkl"),
    "could run code": lambda: (FOLDER / "model.pkl").write_bytes(pickle.dumps(MakesAFolder(), 2)),
    "weight_ih_l0 is missing": lambda: torch.save({}, FOLDER / "model.pkl"),
    r"bias_hh_l0 has shape \(2,\)": lambda: change("model.pkl", bias_hh_l0=torch.ones(2)),
    "width 5, but .* width 4": lambda: save_vectors(FOLDER / "vectors.txt", WORDS, 4),
    "width 5, but glove.* width 300": lambda: (FOLDER / "vectors.txt").unlink(),
    "must hold infersent1.pkl": lambda: (FOLDER / "model.pkl").rename(FOLDER / "infersent2.pkl"),
}


@pytest.mark.parametrize("message", [*SKIPTHOUGHT_FAULTS, *INFERSENT_FAULTS])
def test_faulty_weights_are_named_and_run_no_code(message):
    name = "skipthought" if message in SKIPTHOUGHT_FAULTS else "infersent"
    SAVERS[name](FOLDER, WORDS, 5, 6)
    (SKIPTHOUGHT_FAULTS | INFERSENT_FAULTS)[message]()
    with pytest.raises(LayerprobeError, match=message):
        run("skipthought@eos=true" if name == "skipthought" else name)
    assert not Path("ran").exists() and not any(Path().glob("cache/*"))


@pytest.mark.parametrize("name", ["skipthought", "infersent", "infersent2"])
def test_downloads_give_what_the_files_do(name, server):
    SAVERS.get(name, save_infersent)(FOLDER, WORDS, 300, 6)
    with pytest.raises(LayerprobeError, match=r"(?s)404.*weights="):
        run(name, weights=None)
    names = {
        "model.pkl": infersent_files.FILES.get(name),
        "vectors.txt": "glove" if name == "infersent" else "fasttext",
    }
    for path in FOLDER.iterdir():
        server.files[f"/{names.get(path.name, path.name)}"] = path.read_bytes()
    downloaded = run(name, weights=None, cache="elsewhere")
    assert "unofficial" not in str(downloaded)
    assert_close(downloaded.pool("output"), run(name).pool("output"))
