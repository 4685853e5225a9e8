import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score
from transformers import AutoModel, AutoTokenizer

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.runner import scoring
from tests.support.user_data import reviews, save_treebank, treebank

ROOT = Path(__file__).parents[2]
REVIEWS = pd.DataFrame(reviews(), columns=["text", "label", "author"])


@pytest.fixture
def sweep(tiny_bert):
    def run(tasks, encoder=tiny_bert, **changes):
        return layerprobe.sweep(
            encoder, tasks=tasks, **{"layers": 1, "protocol": "quick"} | changes
        )

    return run


def test_files_and_frames_score_alike_and_macro_f1_follows_from_the_predictions(sweep):
    frame = REVIEWS.assign(label=np.roll(REVIEWS["label"], 1)[np.arange(120) // 3 * 2])
    frame.to_csv("t.csv", sep=";", encoding="utf-16", index=False)
    results = sweep(["t.csv", frame])
    assert results.scores()["t.csv"].tolist() == results.scores()["table"].tolist()
    saved = results.predictions(task="t.csv").query("split == 'test'")
    assert saved["label"].tolist() == frame["label"].tolist()
    expected = 100 * f1_score(saved["label"], saved["prediction"], average="macro")
    assert results.scores("macro_f1")["t.csv"].iloc[0] == pytest.approx(expected, abs=0.01)
    assert set(results.table["data"]) == {"own"} and not results.table["comparable"].any()
    assert not saved.equals(sweep("t.csv", seed=2).predictions())  # other folds


@pytest.mark.parametrize("protocol", ["quick", "senteval-fast"])
@pytest.mark.parametrize("split", [False, True])
def test_scores_on_any_scale_are_predicted_on_that_scale(protocol, split, sweep):
    frame = pd.DataFrame({"text": REVIEWS["text"], "score": 1000 * (np.arange(120) % 3) - 500})
    if split:
        frame["split"] = ["train"] * 90 + ["test"] * 30
    results = sweep(frame, protocol=protocol, pooling="mean/standardize")
    saved = results.predictions().query("split == 'test'")
    assert len(saved) == (30 if split else 120)
    assert results.scores().iloc[0, 0] > 90
    assert (saved["label"] - saved["prediction"]).abs().mean() < 200


def test_a_copy_of_our_task_file_works_like_ours(sweep, shared, tmp_path):
    data = shared / "data/senteval"
    text = (ROOT / "tasks/MRPC.toml").read_text().replace('"downstream/', f'"{data}/downstream/')
    (tmp_path / "mine.toml").write_text(text.replace('name = "MRPC"', 'name = "mine"'))
    scores = sweep("MRPC,mine.toml", data=data, limit=200).scores("f1")
    assert scores["mine"].tolist() == scores["MRPC"].tolist()


@pytest.mark.parametrize("keep", ["tokens", "pooled"])
def test_word_vectors_are_their_sub_words_joined(keep, sweep, tiny_bert, tmp_path, monkeypatch):
    text = treebank(30).replace("\tof\t", "\tin front of\t").replace("\tthe\t", "\t\u200b\t", 1)
    (tmp_path / "t.conllu").write_text(text + text[:-1].split("\n\n")[3] + "\n")  # one repeats
    seen, original = [], scoring.evaluate_variants
    monkeypatch.setattr("layerprobe.extraction.word_vectors.BLOCK_WORDS", 50)
    monkeypatch.setattr(
        scoring, "evaluate_variants", lambda *given: seen.append(given) or original(*given)
    )
    results = sweep("t.conllu", pooling="first,last,mean", dtype="float32", keep=keep)
    vectors, _, examples = seen[0][:3]
    model, tokenizer = (
        AutoModel.from_pretrained(tiny_bert),
        AutoTokenizer.from_pretrained(tiny_bert),
    )
    for sentence in range(len(examples.sentences)):
        rows = np.flatnonzero(examples.words.sentence == sentence)
        batch = tokenizer(
            list(examples.words.forms[rows]), is_split_into_words=True, return_tensors="pt"
        )
        with torch.no_grad():
            states = model(**batch, output_hidden_states=True).hidden_states[1][0].numpy()
        for word, row in enumerate(rows):
            own = states[[each == word for each in batch.word_ids()]]
            expected = [own[0], own[-1], own.mean(0)] if len(own) else 0
            np.testing.assert_allclose(vectors[:, row], expected, atol=1e-4)
    assert "1 word(s) have no token" in results.table["note"][0]
    assert list(results.predictions(pooling="mean"))[4:] == ["sentence", "word", "baseline"]


def test_word_and_sentence_tasks_share_one_extraction(sweep, tmp_path, computed, capsys):
    folder = save_treebank(tmp_path / "ud", {"train": 60, "test": 20})
    results = sweep(f"{folder}@target=upos+Tense", pooling="mean,mean/skip-first")
    assert len(computed) == len(set(computed)) and results.scores().shape == (1, 2)
    assert "leaving those variants out" in capsys.readouterr().err
    text = [
        " ".join(re.findall(r"^\d+\t(.*?)\t", block, re.M))
        for seed, count in enumerate((60, 20))
        for block in treebank(count, seed).split("\n\n")[:-1]
    ]
    computed.clear()
    sweep({"text": text, "label": [len(each) % 2 for each in text]})
    assert not computed
    with pytest.raises(LayerprobeError, match="needs a vector per word"):
        sweep(folder, pooling="mean/skip-first")


@pytest.mark.parametrize("page", ["table", "words", "structural", "treebank"])
def test_the_commands_of_each_how_to_run(page, cli, tiny_bert, tmp_path):
    text = (ROOT / f"docs/how-to/{page}.md").read_text()
    REVIEWS.to_csv("reviews.csv", index=False)
    pairs = [(f"first text {i}", f"second text {i * i}", i / 8) for i in range(40)]
    pd.DataFrame(pairs, columns=["sentence1", "sentence2", "score"]).to_csv(
        "pairs.csv", index=False
    )
    for task in re.findall(r"```toml\n(.*?)```", text, re.S):
        (tmp_path / "reviews.toml").write_text(task)
    save_treebank(tmp_path / "UD_English-EWT", {"dev": 30, "test": 10})
    save_treebank(tmp_path / "UD_French-ParTUT", {"train": 200})
    (tmp_path / "entities.conll").write_text(
        "".join(f"w{i} B-A\nx I-A\ny O\n\n" for i in range(40))
    )
    (tmp_path / "goemotions").mkdir()
    for split in ("train", "test"):
        labels = ["0", "1,3", "2,4", "0,3,4"] * 10
        rows = (f"{split} text {i}\t{label}\tid{i}\n" for i, label in enumerate(labels))
        (tmp_path / f"goemotions/{split}.tsv").write_text("".join(rows))
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).splitlines()
    assert commands
    for command in commands:
        arguments = [
            tiny_bert if each.startswith("bert-") else each for each in shlex.split(command)
        ]
        status, output, errors = cli(*arguments[1:], *["--layers", "1"] * ("sweep" in arguments))
        assert status == 0 and output, errors
