import gc
import os
import sys
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from hypothesis import settings

from layerprobe.cli import main
from layerprobe.core.messages import logger, printing_messages
from layerprobe.datasets.starter import GENERATORS
from layerprobe.extraction.compute import batch_hook
from tests.support.models import (
    TINY,
    generated_sentences,
    point_at_hub,
    save_elmo,
    save_transformer,
    word_piece_tokenizer,
)
from tests.support.reference import Reference

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def shared():
    """Real task data, the authors' fixtures and reference scores."""
    folder = os.environ.get("LAYERPROBE_TEST_DATA")
    if not folder:
        pytest.skip("set LAYERPROBE_TEST_DATA to the folder with data/, fixtures/ and reference/")
    assert (Path(folder) / "fixtures").is_dir(), f"LAYERPROBE_TEST_DATA={folder} has no fixtures/"
    return Path(folder)


@pytest.fixture(scope="session")
def reference(shared, tmp_path_factory):
    return Reference(shared, tmp_path_factory.mktemp("reference"))


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """Default stores, runs and downloads all land in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "downloads")
    monkeypatch.delenv("LAYERPROBE_CACHE", raising=False)
    monkeypatch.delenv("LAYERPROBE_DATA", raising=False)


@pytest.fixture(autouse=True)
def _messages_on_stderr():
    """Messages are printed as on the command line, so that `capsys` has them all."""
    with printing_messages():
        logger.propagate = True  # to `caplog` too
        yield


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """What earlier modules and the libraries left is not searched for garbage again."""
    gc.collect()
    gc.freeze()


@cache
def _generated_once(generator):
    return list(GENERATORS[generator]())


@pytest.fixture(autouse=True)
def _no_repeated_work(request, monkeypatch):
    """Each starter task is generated once, and layers.png is drawn only where it is tested."""
    monkeypatch.setattr("layerprobe.datasets.loading.starter_rows", _generated_once)
    is_in_report = request.path.parent.name == "report"
    if not (is_in_report or request.node.get_closest_marker("draws")):
        monkeypatch.setattr("layerprobe.report.layers_png.draw_layers_png", lambda run, path: None)


@pytest.fixture(scope="session")
def sentences():
    return generated_sentences(300)


@pytest.fixture(scope="session")
def tokenizer():
    return word_piece_tokenizer(generated_sentences(3000))


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory, tokenizer):
    return save_transformer(tmp_path_factory.mktemp("tiny-bert"), "bert", tokenizer, **TINY)


@pytest.fixture(scope="session")
def tiny_elmo(tmp_path_factory):
    return save_elmo(tmp_path_factory.mktemp("tiny-elmo"), 32, 8, 1, [[1, 8], [3, 8], [7, 16]])


@pytest.fixture
def small_shards(monkeypatch):
    """Makes a few hundred sentences span many chunks, shards and read blocks."""
    monkeypatch.setattr("layerprobe.store.layout.CHUNK_BYTES", 2048)
    monkeypatch.setattr("layerprobe.store.layout.MIN_SHARD_BYTES", 8192)
    monkeypatch.setattr("layerprobe.extraction.vectors.BLOCK_BYTES", 20_000)


@pytest.fixture
def computed():
    """The sentences that have gone through any encoder, in order."""
    seen = []
    with batch_hook(seen.extend):
        yield seen


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, and returns its status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["layerprobe", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def server():
    """A web server on loopback. `files` maps a path to bytes, or to a status and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = web.files.get(self.path)
            status, headers = (
                reply if isinstance(reply, tuple) else (404 if reply is None else 200, {})
            )
            body = reply if isinstance(reply, bytes) else b""
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.files, web.url = {}, f"http://127.0.0.1:{web.server_port}"
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        yield web
        web.shutdown()


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    """Points the Hugging Face client at the loopback server, with an empty cache."""
    point_at_hub(monkeypatch, server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    return server
