"""A run's probe, against the run's own predictions, scikit-learn and plain transformers."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel, AutoTokenizer

import layerprobe
from layerprobe import LayerprobeError, LayerprobeWarning
from layerprobe.probes.probe import one_at_a_time
from layerprobe.probes.registry import PROBES
from layerprobe.trained.probe import predictor_of
from tests.support.models import save_overflowing_gpt2
from tests.support.probes import assert_predicts, scored_inputs, table
from tests.support.user_data import load, save_treebank

VECTORS = "random-vectors@width=12"
TEXTS = ["The owls hunt.", "", "A café, well known", "The owls hunt."]


def assert_reproduces(frame, results):
    """Every variant's probe, saved and loaded, without the store."""
    shutil.rmtree("cache")
    for _, layers, pooling in results.scores().index:
        results.probe(layers=layers, pooling=pooling).save("probe")
        probe = layerprobe.load_probe("probe")
        assert not probe.is_refitted
        assert_predicts(probe, *scored_inputs(frame, results, layers=layers, pooling=pooling))
    assert not Path("cache").exists()


@pytest.mark.parametrize(
    ("protocol", "kind", "classes"),
    [
        *(("logistic", "pairs", 3), ("logistic", "numbers", 0), ("mean-diff", "texts", 2)),
        *(("quick", "texts", 3), ("quick", "numbers", 0), ("senteval-fast", "numbers", 0)),
        *(("sklearn", "texts", 2), ("sklearn", "pairs", 3), ("senteval-mlp", "texts", 3)),
    ],
)
def test_each_probe_gives_its_runs_test_predictions(protocol, kind, classes):
    frame = table(kind, classes)
    results = layerprobe.sweep(VECTORS, tasks=frame, protocol=protocol, pooling="max/standardize")
    assert_reproduces(frame, results)


def test_poolings_and_the_encoders_options_are_kept(tiny_bert):
    frame = table(classes=2)
    Path("counts.txt").write_text("the 900\na 300\n")
    results = layerprobe.sweep(
        f"{tiny_bert}@max_length=14@template=query: {{text}}",
        tasks=frame,
        layers="avg:0+2",
        pooling="sif+max/standardize/l2,last/skip-first",
        special_tokens="drop",
        word_counts="counts.txt",
    )
    with pytest.warns(LayerprobeWarning, match="truncated"):
        assert_reproduces(frame, results)
    results.probe(pooling="sif+max/standardize/l2").save("sif")
    Path("counts.txt").unlink()
    probe = layerprobe.load_probe("sif")
    assert_predicts(probe, *scored_inputs(frame, results, pooling=probe.pooling))
    assert not hasattr(probe, "coef_")


def test_a_mix_is_folded_into_the_coefficients(tiny_bert):
    frame = table()
    results = layerprobe.sweep(tiny_bert, tasks=frame, layers="mix:0+2", protocol="senteval-fast")
    assert_reproduces(frame, results)
    probe, vectors = results.probe(), layerprobe.extract(tiny_bert, TEXTS).pool("concat:0+2")
    expected = vectors @ probe.coef_.T + probe.intercept_
    np.testing.assert_allclose(probe.decision_function(TEXTS), expected, atol=1e-3)


def test_elmo_and_a_layer_that_overflows_float16(tiny_elmo, tokenizer, tmp_path):
    frame = table(classes=2, rows=40)
    assert_reproduces(frame, layerprobe.sweep("elmo", weights=tiny_elmo, tasks=frame, layers=1))
    model = save_overflowing_gpt2(tmp_path / "gpt2", tokenizer)
    assert_reproduces(frame, layerprobe.sweep(model, tasks=frame, layers=2, keep="pooled"))


@pytest.mark.parametrize("pooling", [None, "mean/whiten/dim8"])
def test_words(pooling, tiny_bert, tmp_path, cli):
    folder = save_treebank(tmp_path / "bank", {"train": 12, "dev": 5, "test": 5})
    results = layerprobe.sweep(tiny_bert, tasks=folder, layers=1, pooling=pooling)
    examples = load(folder)
    tested = results.predictions().query("split == 'test'")
    texts = [examples.sentences[number] for number in tested["sentence"].unique()]
    probe = results.probe()
    found = probe.predict(["", *texts])
    assert np.concatenate(found).tolist() == tested["prediction"].tolist()
    chances = np.concatenate(probe.predict_proba([text.split() for text in texts]))
    np.testing.assert_allclose(chances.max(1), tested["probability"], atol=1e-3)
    assert [len(tags) for tags in probe.predict([["the balan", "."], []])] == [2, 0]
    probe.save("probe")
    Path("new.txt").write_text(texts[0])
    assert cli("predict", "probe", "new.txt")[0] == 0
    assert " ".join(found[1]) in Path("predictions.csv").read_text()


@pytest.mark.parametrize(("kind", "classes"), [("texts", 2), ("texts", 3), ("numbers", 0)])
def test_cross_validation_refits_on_all_rows_as_scikit_learn_would(kind, classes):
    frame = table(kind, classes).drop(columns="split")
    probe = layerprobe.sweep(VECTORS, tasks=frame, pooling="mean/standardize").probe()
    assert probe.is_refitted and "refitted on all 90 rows" in str(probe)
    vectors, c = layerprobe.extract(VECTORS, frame["text"]).pool(0), probe.info["penalty"]
    model = LogisticRegression(C=c, tol=1e-8, max_iter=5000) if classes else Ridge(alpha=1 / c)
    pipeline = make_pipeline(StandardScaler(), model).fit(vectors.astype(float), frame.iloc[:, -1])
    expected = pipeline.decision_function(vectors) if classes else pipeline.predict(vectors)
    assert probe.coef_.shape == model.coef_.shape
    assert np.shape(probe.intercept_) == np.shape(model.intercept_)
    by_hand = (vectors @ probe.coef_.T + probe.intercept_).reshape(expected.shape)
    np.testing.assert_allclose(by_hand, expected, atol=0.03)
    for inputs in (frame["text"], vectors, torch.from_numpy(vectors)):
        np.testing.assert_allclose(probe.decision_function(inputs), by_hand, atol=1e-4)
    assert hasattr(probe, "classes_") == bool(classes)
    assert not classes or probe.classes_.tolist() == model.classes_.tolist()
    assert len(probe.predict([])) == 0


def test_token_scores_and_the_direction_agree_with_transformers(saved, tiny_bert):
    probe, text = layerprobe.load_probe(saved[1]), "The owls hunt xyz."
    batch = AutoTokenizer.from_pretrained(tiny_bert)(text, return_tensors="pt")
    with torch.no_grad():
        model = AutoModel.from_pretrained(tiny_bert)
        states = model(**batch, output_hidden_states=True).hidden_states[2][0].numpy()
    tokens = probe.score_tokens(text)
    assert tokens["token"].tolist() == batch.tokens()
    np.testing.assert_allclose(
        tokens["score"], states @ probe.coef_[0] + probe.intercept_, atol=0.02
    )
    assert tokens["score"].mean() == pytest.approx(probe.decision_function([text])[0], abs=1e-4)
    unit = probe.coef_[0] / np.linalg.norm(probe.coef_)
    np.testing.assert_allclose(probe.direction(), unit, atol=1e-6)
    np.testing.assert_allclose(probe.direction("long"), -unit, atol=1e-6)


def test_the_model_loads_once_stops_at_the_layer_and_chunks_change_nothing(saved, monkeypatch):
    probe, texts = layerprobe.load_probe(saved[1]), table()["text"][:20]
    whole, network = probe.decision_function(texts), predictor_of(probe).encoder.networks[0]
    calls = []
    network.taps["3"].module.register_forward_hook(lambda *_: calls.append(1))
    monkeypatch.setattr("layerprobe.trained.inputs._MOST_ROWS", 7)
    np.testing.assert_allclose(probe.decision_function(texts), whole, atol=2e-3)
    assert not calls and predictor_of(probe).encoder.networks[0] is network


@pytest.mark.gpu
def test_a_gpu_predicts_as_the_cpu_does(saved):
    probe = layerprobe.load_probe(saved[1])
    on_cpu, on_gpu = (probe.use_encoder(device=d).predict_proba(TEXTS) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)


def test_the_default_is_devs_choice(saved):
    results = saved[0]
    assert results.probe().layers == results.best()["layers"][0]
    assert results.probe(layers=-2).layers == "2"
    with pytest.raises(LayerprobeError, match=r"Unknown layers '3'.*1, 2"):
        results.probe(layers=3)


def test_a_relative_moved_or_changed_encoder(tiny_bert, monkeypatch, computed, tmp_path):
    shutil.copytree(tiny_bert, "model")
    run = layerprobe.sweep("model", tasks=table(), layers=1).path.absolute()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    layerprobe.load_results(run).probe().save("probe")
    expected = layerprobe.load_probe("probe").predict(TEXTS).tolist()

    (tmp_path / "model").rename("moved")
    probe = layerprobe.load_probe("probe")
    with pytest.raises(LayerprobeError, match=r"is not there.*use_encoder"):
        probe.predict(TEXTS)
    assert probe.use_encoder("moved").predict(TEXTS).tolist() == expected
    probe.save("probe")

    path = Path("probe/probe.json")
    info = json.loads(path.read_text())
    info["identity"]["transformers_major"] = "4"
    path.write_text(json.dumps(info))
    with pytest.warns(LayerprobeWarning, match="transformers_major 4"):
        assert layerprobe.load_probe("probe").predict(TEXTS).tolist() == expected

    model = AutoModel.from_pretrained("moved")
    model.embeddings.word_embeddings.weight.data *= 2
    model.save_pretrained("moved")
    computed.clear()
    with pytest.raises(LayerprobeError, match=r"encoder has changed.*checkpoint"):
        layerprobe.load_probe("probe").predict(TEXTS)
    assert not computed
    with pytest.warns(LayerprobeWarning, match="encoder has changed"):
        assert len(probe.use_encoder(allow_changed=True).predict(TEXTS)) == 4


def test_a_live_module_is_passed_again(tiny_bert, tokenizer):
    frame, module = table(rows=40), AutoModel.from_pretrained(tiny_bert)
    results = layerprobe.sweep(module, tokenizer=tokenizer, tasks=frame, layers="encoder.layer.0")
    results.probe().save("probe")
    probe = layerprobe.load_probe("probe")
    with pytest.raises(LayerprobeError, match="live module"):
        probe.predict(TEXTS)
    assert_predicts(probe.use_encoder(module, tokenizer=tokenizer), *scored_inputs(frame, results))
    with pytest.raises(LayerprobeError, match="has changed"):
        probe.use_encoder(module, tokenizer=lambda text: [5, 6]).predict(TEXTS)


def test_cells_without_a_probe_say_what_to_do(monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "promises/store-1-run-1.zip")
    old = layerprobe.load_results("run")
    with pytest.raises(LayerprobeError, match=r"several tasks.*\bscores\b"):
        old.probe()
    with pytest.raises(LayerprobeError, match=r'earlier release.*layers=2 .*protocol="quick"'):
        old.probe("reviews.csv", layers=2)
    fit = one_at_a_time(lambda x, y, classes, *_: lambda features: features[:, :classes])
    monkeypatch.setitem(PROBES, "mean-diff", replace(PROBES["mean-diff"], fit=fit))
    with pytest.raises(LayerprobeError, match="gives no weights"):
        layerprobe.sweep(VECTORS, tasks=table(), protocol="mean-diff").probe()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("One text.", "Make it a list"),
        (["a", None], "Row 1 is None"),
        ([("a", "b")], "Row 0 is"),
        (["\ud800"], "Row 0 is"),
        (np.zeros((2, 31)), r"takes \(rows, 32\)"),
        (np.full((2, 32), np.nan), "Row 0 holds NaN"),
    ],
)
def test_bad_inputs(inputs, message, saved):
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.load_probe(saved[1]).predict(inputs)


def test_folders_that_are_damaged_or_not_ours(saved):
    probe = layerprobe.load_probe(saved[1])
    with pytest.raises(LayerprobeError, match="not a saved probe"):
        probe.save(saved[0].path)
    with pytest.raises(LayerprobeError, match="is a run"):
        layerprobe.load_probe(saved[0].path)
    probe.save("probe")
    assert {path.name for path in Path().rglob("*.*")} == {"probe.json", "probe.safetensors"}
    for name in ("probe.safetensors", "probe.json"):
        Path("probe", name).write_bytes(Path("probe", name).read_bytes()[:-9])
        with pytest.raises(LayerprobeError, match=f"{name} is damaged"):
            layerprobe.load_probe("probe")
