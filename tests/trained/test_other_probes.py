"""Saved probes of multi-label tasks, users' estimators, arrays and attention heads."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sentence_transformers import SentenceTransformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer, StandardScaler
from sklearn.svm import SVC, LinearSVC

import layerprobe
from layerprobe import LayerprobeError
from tests.support.probes import assert_predicts, scored_inputs, table


def with_two_labels():
    frame = table().drop(columns="label")
    lengths = frame["text"].str.len()
    has = {"long": lengths > lengths.median(), "odd, é": lengths % 2 == 1}
    return frame.assign(labels=[[name for name in has if has[name][i]] for i in frame.index])


@pytest.mark.parametrize("protocol", ["logistic", "quick"])
def test_a_multilabel_probe_predicts_what_its_run_did(protocol, tiny_bert):
    frame = with_two_labels()
    results = layerprobe.sweep(tiny_bert, tasks=frame, layers=1, protocol=protocol)
    texts, tested = scored_inputs(frame, results)
    results.probe().save("probe")
    probe = layerprobe.load_probe("probe")
    assert probe.predict(texts).tolist() == [json.loads(cell) for cell in tested["prediction"]]
    scores = tested.filter(like="label-score:")
    np.testing.assert_allclose(probe.decision_function(texts), scores, atol=5e-3)
    assert probe.coef_.shape == (2, 32) and probe.predict([]).shape == (0,)
    unit = probe.coef_[0] / np.linalg.norm(probe.coef_[0])
    np.testing.assert_allclose(probe.direction("long"), unit, atol=1e-6)
    assert list(probe.score_tokens(texts[0]))[-2:] == ["score:long", "score:odd, é"]


def test_a_multilabel_probe_predicts_on_a_file_and_is_exported(tiny_bert, cli):
    frame = with_two_labels()
    results = layerprobe.sweep(tiny_bert, tasks=frame, layers=1)
    texts, tested = scored_inputs(frame, results)
    results.probe().save("probe")
    pd.DataFrame({"text": texts}).to_csv("new.csv", index=False)
    assert cli("predict", "probe", "new.csv")[0] == 0
    written = pd.read_csv("predictions.csv")
    assert written["prediction"].tolist() == tested["prediction"].tolist()
    for (_, row), names, shown in zip(
        tested.iterrows(), written["prediction"], written["probability"], strict=True
    ):
        logits = np.array([row[f"label-score:{name}"] for name in json.loads(names)])
        np.testing.assert_allclose(json.loads(shown), 1 / (1 + np.exp(-logits)), atol=1e-3)

    layerprobe.export(tiny_bert, layers=1, probe="probe", out="model")
    names, thresholds = (
        np.array(json.loads(Path("model", name).read_text()))
        for name in ("classes.json", "thresholds.json")
    )
    above = SentenceTransformer("model", device="cpu").encode(texts) > thresholds
    assert [names[row].tolist() for row in above] == list(map(json.loads, tested["prediction"]))


@pytest.mark.parametrize("is_split", [True, False])
def test_a_multilabel_target_is_scored_by_the_saved_probe(is_split, tiny_bert):
    source = with_two_labels() if is_split else with_two_labels().drop(columns="split")
    target = with_two_labels()[:40].drop(columns="split").assign(text=lambda f: f["text"] + " a")
    target.assign(labels=target["labels"].map("|".join)).to_csv("other.csv", index=False)
    results = layerprobe.sweep(
        tiny_bert,
        tasks=source,
        test_on="other.csv@separator=pipe@unlabelled=keep",
        layers=1,
        controls="majority",
    )
    binary = MultiLabelBinarizer().fit(source["labels"])
    found = binary.transform(results.probe().predict(target["text"]))
    expected = 100 * f1_score(binary.transform(target["labels"]), found, average="macro")
    assert results.scores().iloc[0, 1] == pytest.approx(expected, abs=0.01)
    assert results.scores("majority_macro_f1").shape == (1, 2)


def test_a_target_must_have_the_sources_labels_and_kind(tiny_bert, computed):
    source = with_two_labels()
    with pytest.raises(LayerprobeError, match="lacks the class 'new'"):
        layerprobe.sweep(tiny_bert, tasks=source, test_on=source.assign(labels=[["new"]] * 90))
    with pytest.raises(LayerprobeError, match="several values"):
        layerprobe.sweep(tiny_bert, tasks=table(), test_on=source)
    assert not computed


@pytest.mark.parametrize(
    ("estimator", "kind", "classes"),
    [
        (make_pipeline(StandardScaler(), PCA(8), LogisticRegression()), "texts", 3),
        (GridSearchCV(LinearSVC(), {"C": [0.1, 1]}, cv=2), "pairs", 2),
        (Ridge(), "numbers", 3),
    ],
)
def test_a_linear_estimator_is_saved_as_weights(estimator, kind, classes, tiny_bert):
    frame = table(kind, classes)
    results = layerprobe.sweep(tiny_bert, tasks=frame, layers=1, probe=estimator)
    results.probe().save("probe")
    assert_predicts(layerprobe.load_probe("probe"), *scored_inputs(frame, results))


@pytest.mark.parametrize(
    "estimator", [SVC(), make_pipeline(FunctionTransformer(np.tanh), LogisticRegression())]
)
def test_another_estimator_says_that_it_has_no_weights(estimator, tiny_bert):
    results = layerprobe.sweep(tiny_bert, tasks=table(), layers=1, probe=estimator)
    with pytest.raises(LayerprobeError, match="is not linear"):
        results.probe()


def test_a_probe_of_arrays_takes_vectors_and_refuses_text():
    frame = table()
    vectors = np.random.default_rng(0).normal(size=(90, 5)).astype(np.float32)
    arrays = layerprobe.from_arrays({"0": vectors})
    results = layerprobe.sweep(arrays, tasks=frame)
    _, tested = scored_inputs(frame, results)
    results.probe().save("probe")
    probe = layerprobe.load_probe("probe")
    assert_predicts(probe, vectors[tested["row"]], tested)
    with pytest.raises(LayerprobeError, match="trained on arrays"):
        probe.predict(["A text."])
    with pytest.raises(LayerprobeError, match="no model to encode another table"):
        layerprobe.sweep(arrays, tasks=frame, test_on=table(rows=40))


def test_arrays_take_a_multilabel_table_without_text():
    frame = with_two_labels().drop(columns="text")
    vectors = MultiLabelBinarizer().fit_transform(frame["labels"]).astype(np.float32)
    vectors += np.random.default_rng(0).normal(0, 0.01, vectors.shape)
    results = layerprobe.sweep(layerprobe.from_arrays({"0": vectors}), tasks=frame)
    assert results.scores("average_precision").iloc[0, 0] == 100


@pytest.mark.parametrize("layers", ["1.head1", "concat:1.head0+2.head1"])
def test_a_probe_of_attention_heads_predicts_what_its_run_did(layers, tiny_bert):
    frame = table(classes=2)
    results = layerprobe.sweep(tiny_bert, tasks=frame, layers=layers, pooling="mean/standardize")
    results.probe().save("probe")
    probe, (texts, tested) = layerprobe.load_probe("probe"), scored_inputs(frame, results)
    assert_predicts(probe, texts, tested)
    by_token = probe.score_tokens(texts[0])["score"]
    assert by_token.mean() == pytest.approx(probe.decision_function(texts)[0], abs=1e-3)
    if layers == "1.head1":
        assert probe.direction().shape == probe.coef_[0].shape
    else:
        with pytest.raises(LayerprobeError, match="no one direction"):
            probe.direction()


@pytest.mark.parametrize(
    ("layers", "pooling"), [("0", "/l2"), ("avg:0+1", "/l2"), ("1", "/standardize")]
)
def test_a_probe_of_arrays_takes_them_as_they_came(layers, pooling):
    frame = table(classes=2)
    shift = np.where(frame["label"] == "long", 1, -1)[:, None]
    noise = np.random.default_rng(0).normal(size=(2, 90, 2))
    first, second = 50 + 9 * noise[0] + 9 * shift * [1, -1], np.maximum(0, noise[1] / 2 + shift)
    arrays = layerprobe.from_arrays({"0": first, "1": second})
    results = layerprobe.sweep(arrays, tasks=frame, layers=layers, pooling=pooling)
    given = {"0": first, "1": second}.get(layers, np.hstack([first, second]))
    probe, (_, tested) = results.probe(), scored_inputs(frame, results)
    assert_predicts(probe, given[tested["row"]].tolist(), tested)
    if pooling == "/standardize":  # half of its rows are all zeros
        expected = given @ probe.coef_[0] + probe.intercept_
        np.testing.assert_allclose(probe.decision_function(given), expected, atol=1e-3)


def test_a_control_that_is_the_main_cell_leaves_its_probe():
    frame = table()
    results = layerprobe.sweep("random-vectors", tasks=frame, controls="random")
    assert results.scores("random_acc").iloc[0, 0] == results.scores().iloc[0, 0]
    assert_predicts(results.probe(), *scored_inputs(frame, results))


def test_a_built_in_tasks_probe_warns_of_words_that_are_not_split():
    probe = layerprobe.sweep("random-vectors", tasks="starter-tense", limit=40).probe()
    with pytest.warns(layerprobe.LayerprobeWarning, match=r"1 row.*punctuation.*Row 1"):
        probe.predict(["Mr. Owl hunts , too .", "Do owls hunt?"])
