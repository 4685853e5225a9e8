"""Models by name, from a hub on loopback: revisions, failed downloads and the offline cache."""

import hashlib
import json
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants
from transformers import AutoModel, AutoTokenizer

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.extraction.extractor import Extractor
from layerprobe.extraction.settings import Settings
from tests.support.embedding_models import encode, save_adapter, save_sentence_model
from tests.support.models import TINY, point_at_hub, save_transformer

TEXT = ["Hi", "the committee could not agree ."]


@pytest.fixture
def publish(hub, server, monkeypatch):
    """Serves folders as the hub does. Like a mirror, it gives a plain 404 for a missing file."""
    handler, stamps = server.RequestHandlerClass, {}

    def end_headers(self, original=handler.end_headers):
        for name, value in stamps.get(self.path, {}).items():
            self.send_header(name, value)
        original(self)

    monkeypatch.setattr(handler, "end_headers", end_headers)

    def serve(name, folder, revision="main"):
        commit = hashlib.sha1(f"{name}{revision}{folder}".encode()).hexdigest()
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            for pointer in (revision, commit):
                url = f"/{name}/resolve/{pointer}/{path.relative_to(folder).as_posix()}"
                server.files[url] = content = path.read_bytes()
                stamps[url] = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
        return f"/{name}/resolve/{commit}/"

    return serve


@pytest.fixture(scope="module")
def nested(tmp_path_factory, tiny_bert):
    """A sentence-transformers model with no config.json at its top."""
    prompt = {"prompts": {"q": "q : "}, "default_prompt_name": "q"}
    folder = save_sentence_model(tmp_path_factory.mktemp("nested"), tiny_bert, deep=True, **prompt)
    (folder / "0_Transformer").mkdir()
    for path in list(folder.glob("*.*")):
        if path.name not in ("modules.json", "config_sentence_transformers.json"):
            shutil.move(path, folder / "0_Transformer")
    modules = folder / "modules.json"
    modules.write_text(modules.read_text().replace('"path": ""', '"path": "0_Transformer"'))
    return folder


def output(name, cache):
    return layerprobe.extract(name, TEXT, layers="output", cache=cache).pool("output")


def test_two_revisions_in_one_sweep_are_scored_and_labelled_apart(publish, tiny_bert, tokenizer):
    early = save_transformer(Path("early"), "bert", tokenizer, **TINY | {"initializer_range": 0.02})
    publish("lab/model", tiny_bert)
    publish("lab/model", early, "step10")
    options = {"tasks": "starter-length", "layers": 3, "limit": 200}

    def scores(*names):
        table = layerprobe.sweep(names, **options).table
        return [rows.value.tolist() for _, rows in table.groupby("encoder", sort=False)], table

    (main, step), table = scores("lab/model", "lab/model@revision=step10")
    assert list(table.encoder.unique()) == ["lab/model", "lab/model@revision=step10"]
    assert main != step
    assert [main, step] == scores(tiny_bert, early)[0]


def test_an_untrained_model_downloads_no_weights(publish, nested, tmp_path):
    publish("lab/model", nested)
    np.testing.assert_array_equal(
        output("lab/model@random_init=true", "a"), output(f"{nested}@random_init=true", "b")
    )
    cached = {path.suffix for path in tmp_path.glob("hub/*/snapshots/**/*.*")}
    assert cached == {".json"}


def test_a_cached_model_works_offline_and_when_the_hub_fails(
    publish, nested, server, monkeypatch, capsys
):
    expected = encode(nested, TEXT)
    publish("lab/model", nested)
    np.testing.assert_allclose(output("lab/model", "a"), expected, atol=1e-5)
    identity = Settings().open_encoder("lab/model").identity
    server.files.update(dict.fromkeys(server.files, (403, {})))
    assert Settings().open_encoder("lab/model").identity == identity
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_allclose(output("lab/model", "b"), expected, atol=1e-5)
    assert "Offline" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "file",
    [
        "modules.json",
        "config_sentence_transformers.json",
        "sentence_bert_config.json",
        "1_Pooling/config.json",
        "adapter_config.json",
    ],
)
def test_a_failed_download_is_not_taken_for_a_missing_file(
    file, publish, server, tiny_bert, tmp_path
):
    url = publish("lab/model", save_sentence_model(tmp_path / "m", tiny_bert)) + file
    content, server.files[url] = server.files.get(url), (403, {})
    with pytest.raises(LayerprobeError, match=f"Could not get lab/model's {file}"):
        Settings().open_encoder("lab/model")
    server.files[url] = content
    assert "output" in Settings().open_encoder("lab/model").layer_spec.widths


def test_offline_a_model_that_transformers_cached_works_with_a_notice(
    publish, tiny_bert, monkeypatch, capsys
):
    publish("lab/model", tiny_bert)
    AutoModel.from_pretrained("lab/model"), AutoTokenizer.from_pretrained("lab/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    found, expected = (layerprobe.extract(name, TEXT).pool(3) for name in ("lab/model", tiny_bert))
    np.testing.assert_array_equal(found, expected)
    assert "modules.json is not cached" in capsys.readouterr().err


def test_an_adapter_and_its_base_by_name(publish, tiny_bert, tmp_path):
    publish("lab/base", tiny_bert, "v2")
    base = AutoModel.from_pretrained(tiny_bert)
    save_adapter(tmp_path / "adapter", base)
    expected = layerprobe.extract(tmp_path / "adapter", TEXT).pool(3)
    config = tmp_path / "adapter/adapter_config.json"
    pinned = {"base_model_name_or_path": "lab/base", "revision": "v2"}
    config.write_text(json.dumps(json.loads(config.read_text()) | pinned))
    publish("lab/adapter", tmp_path / "adapter")
    np.testing.assert_array_equal(layerprobe.extract("lab/adapter", TEXT).pool(3), expected)


@pytest.fixture(params=["refusing", "silent"])
def without_hub(request, hub, monkeypatch):
    """Calls a function while the hub is a port that refuses connections, or never replies."""
    monkeypatch.setattr("layerprobe.encoders.huggingface.hub.WAIT_SECONDS", 0.5)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1)

    def call(function):
        # The port closes first, which frees a thread that still waits on it.
        with ThreadPoolExecutor(1) as thread, socket.socket() as port:
            port.bind(("127.0.0.1", 0))
            if request.param == "silent":
                port.listen(64)
            point_at_hub(monkeypatch, f"http://127.0.0.1:{port.getsockname()[1]}")
            return thread.submit(function).result(timeout=15)

    return call


@pytest.mark.parametrize("how", ["main", "commit", "untrained"])
def test_a_cached_model_opens_at_once_without_the_hub(how, publish, nested, without_hub, capsys):
    commit = publish("lab/model", nested).split("/")[-2]
    name = "lab/model" + {"commit": f"@revision={commit}", "untrained": "@random_init=true"}.get(
        how, ""
    )
    expected, identity = output(name, "a"), Settings().open_encoder(name).identity
    capsys.readouterr()
    found, encoder = without_hub(lambda: (output(name, "b"), Settings().open_encoder(name)))
    np.testing.assert_array_equal(found, expected)
    assert encoder.identity == identity and not constants.HF_HUB_OFFLINE
    said = capsys.readouterr().err
    assert (f"'main' is the cached commit {commit[:12]}" in said) == (how != "commit")
    assert "counts as absent" not in said


def test_a_model_that_transformers_cached_opens_without_the_hub_with_a_warning(
    publish, tiny_bert, without_hub
):
    publish("lab/model", tiny_bert)
    AutoModel.from_pretrained("lab/model"), AutoTokenizer.from_pretrained("lab/model")

    def extract():
        extractor = Extractor(Settings().open_encoder("lab/model"), Settings())
        store = layerprobe.extract("lab/model", TEXT)
        return store.pool(3), extractor.model_warnings()

    found, warnings = without_hub(extract)
    np.testing.assert_array_equal(found, layerprobe.extract(tiny_bert, TEXT).pool(3))
    assert "Offline: lab/model's modules.json is not cached, so it counts as absent." in warnings


def test_a_model_that_is_partly_cached_is_refused_without_the_hub(publish, tiny_bert, without_hub):
    publish("lab/model", tiny_bert)
    Settings().open_encoder("lab/model")  # this downloads its settings only
    with pytest.raises(
        LayerprobeError, match=r"Not all of lab/model is cached.*hub cannot be used"
    ):
        without_hub(lambda: layerprobe.extract("lab/model", TEXT))


def test_main_follows_the_hub_while_that_answers(publish, tiny_bert, tokenizer):
    later = save_transformer(Path("later"), "bert", tokenizer, **TINY | {"initializer_range": 0.02})
    for folder in (tiny_bert, later):
        publish("lab/model", folder)
        found, expected = (layerprobe.extract(name, TEXT).pool(3) for name in ("lab/model", folder))
        np.testing.assert_array_equal(found, expected)


def test_a_slow_hub_is_waited_for_while_weights_are_lacking(
    publish, server, tiny_bert, monkeypatch
):
    publish("lab/model", tiny_bert)
    Settings().open_encoder("lab/model")
    handler = server.RequestHandlerClass

    def slowly(self, original=handler.do_HEAD):
        if self.path.endswith("/config.json"):
            time.sleep(0.3)
        original(self)

    monkeypatch.setattr(handler, "do_HEAD", slowly)
    monkeypatch.setattr("layerprobe.encoders.huggingface.hub.WAIT_SECONDS", 0.05)
    found, expected = (layerprobe.extract(name, TEXT).pool(3) for name in ("lab/model", tiny_bert))
    np.testing.assert_array_equal(found, expected)
