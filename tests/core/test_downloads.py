"""Retrying and resuming, against a loopback server that cuts its replies short."""

import gzip
import hashlib
import io
import os
import random
import subprocess
import sys
import threading
import time
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from layerprobe.core import downloads
from layerprobe.core.downloads import fetch
from layerprobe.core.errors import LayerprobeError
from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.fetch import download_task

OLD, NEW = (random.Random(seed).randbytes(100_000) for seed in (0, 1))


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts, which are noted and skipped."""
    seconds = []
    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=seconds.append))
    return seconds


@pytest.fixture
def web():
    """Serves `body`. Each request takes the next entry of `script`, if there is one left.

    A number from 400 to 599 is a status. Any other is how many bytes go out before the cut, and
    with `stall` the connection then stays open. `starts` notes the first byte of each request.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            web.starts.append(start)
            step = web.script.pop(0) if web.script else None
            status, body, headers = 200, web.body, web.headers()
            if step in range(400, 600):
                status, body = step, b""
            elif start >= len(body) and web.ranges:
                status, body = 416, b""
            elif start and web.ranges:
                headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
                status, body = 206, body[start:]
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body[:step])
            if step and web.stall:
                over.wait()

        def log_message(self, *_):
            pass

    over = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.url = f"http://127.0.0.1:{web.server_port}/file"
        web.body, web.script, web.starts, web.ranges, web.stall = OLD, [], [], True, False
        web.headers = lambda: {"ETag": f'"{hashlib.sha256(web.body).hexdigest()}"'}
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        yield web
        over.set()
        web.shutdown()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "folder"


@pytest.fixture
def get(web, folder):
    """Fetches the file with a check that passes anything, as a check of its structure may."""

    def get(check=lambda _: None):
        content = fetch([web.url], folder / "file", check, "By hand.").read_bytes()
        assert names_in(folder) == ["file"]
        return content

    return get


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def task_for(web, official, **source):
    checksum = "sha256:" + hashlib.sha256(official).hexdigest()
    return replace(
        catalogue()["Depth"],
        files={"all": "file"},
        checksums={"all": checksum},
        sources=[{"url": web.url, **source}],
    )


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("inner"), content)
    return buffer.getvalue()


@pytest.mark.parametrize("headers", [{"ETag": '"1"'}, {"Last-Modified": "Mon, 1 Jan 2024"}])
def test_a_cut_at_99_percent_costs_only_the_rest(headers, web, get):
    web.script, web.headers = [99_000], headers.copy
    assert get() == OLD and web.starts == [0, 99_000]


def test_attempts_go_on_while_they_make_progress(web, get):
    web.script = [10_000] * 9
    assert get() == OLD and web.starts == list(range(0, 100_000, 10_000))


def test_a_server_that_falls_silent_is_asked_again(web, get, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)
    web.script, web.stall = [70_000], True
    assert get() == OLD and web.starts == [0, 70_000]


def test_a_busy_server_is_asked_again_but_a_missing_file_is_not(web, get, waits):
    web.script = [404]
    with pytest.raises(LayerprobeError, match="404"):
        get()
    assert not waits
    web.script = [503, 429]
    assert get() == OLD and len(web.starts) == 4 and 0 < waits[0] < waits[1]


def test_the_next_command_resumes(web, get, folder):
    web.script = [60_000, 503, 503]
    with pytest.raises(LayerprobeError, match=r"60\.0 kB of 100\.0 kB is kept"):
        get()
    assert not (folder / "file").exists()
    assert get() == OLD and web.starts == [0, 60_000, 60_000, 60_000]


def test_a_server_without_ranges_sends_it_all_again(web, get):
    web.script, web.ranges = [60_000, 30_000], False
    assert get() == OLD and len(web.starts) == 3


def test_a_server_without_ranges_that_always_cuts_is_given_up(web, get):
    web.script, web.ranges = [60_000] * 20, False
    with pytest.raises(LayerprobeError, match="cut short"):
        get()
    assert len(web.starts) == 3


@pytest.mark.parametrize("new", [NEW, NEW + b"more", NEW[:1000]], ids=["same", "long", "short"])
@pytest.mark.parametrize("tag", ["strong", "weak", "none"])
def test_a_file_that_changed_is_never_joined_to_the_old_one(tag, new, web, get):
    web.headers = {"strong": web.headers, "weak": lambda: {"ETag": 'W/"1"'}, "none": dict}[tag]
    web.script = [60_000, 503, 503]
    with pytest.raises(LayerprobeError, match="503"):
        get()
    web.body = new
    assert get() == new


def test_a_reply_that_is_compressed_unasked_is_not_resumed(web, get):
    web.body, web.script = gzip.compress(OLD), [60_000]
    web.headers = lambda: {"ETag": '"1"', "Content-Encoding": "gzip"}
    assert get() == OLD and web.starts == [0, 0]


@pytest.mark.parametrize("source", [{}, {"member": "inner"}], ids=["plain", "archive"])
@pytest.mark.parametrize("first", [NEW, OLD], ids=["unchanged", "changed"])
def test_a_task_resumes_without_an_etag_and_its_checksum_decides(source, first, web, folder):
    pack = zipped if source else bytes
    task = task_for(web, NEW, **source)
    web.body, web.headers, web.script = pack(first), dict, [60_000, 503, 503]
    with pytest.raises(LayerprobeError, match="is kept"):
        download_task(task, folder)
    web.body, web.starts = pack(NEW), []
    download_task(task, folder)
    assert names_in(folder) == ["file"] and (folder / "file").read_bytes() == NEW
    assert web.starts == ([60_000] if first == NEW else [60_000, 0])


def test_a_wrong_file_is_refused_however_it_arrived(web, folder):
    web.script = [60_000]
    with pytest.raises(LayerprobeError, match="the reply has the checksum"):
        download_task(task_for(web, NEW), folder)
    assert web.starts == [0, 60_000, 0] and not names_in(folder)


def test_what_a_failed_source_left_goes_once_another_has_served(web, server, folder):
    web.script, server.files["/all.zip"] = [60_000, 503, 503], zipped(OLD)
    task = task_for(web, OLD)
    mirror = {"url": f"{server.url}/all.zip", "member": "inner"}
    download_task(replace(task, sources=[*task.sources, mirror]), folder)
    assert names_in(folder) == ["file"] and len(web.starts) == 3


def test_an_interruption_during_the_check_loses_nothing(web, get):
    def interrupted(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get(interrupted)
    assert get() == OLD and web.starts == [0]


def test_a_running_download_is_left_alone_and_a_killed_one_is_resumed(web, get, folder):
    web.script, web.stall = [60_000], True
    code = (
        "import pathlib, sys; from layerprobe.core.downloads import fetch; "
        "fetch([sys.argv[1]], pathlib.Path(sys.argv[2]), print, '')"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    other = subprocess.Popen(
        [sys.executable, "-c", code, web.url, folder / "file"], env=environment
    )
    try:
        deadline = time.monotonic() + 20
        while [path.stat().st_size for path in folder.glob("*")] != [60_000]:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        web.script = [404]
        with pytest.raises(LayerprobeError, match="404"):
            get()
    finally:
        other.kill()
        other.wait()
    assert get() == OLD and web.starts == [0, 0, 60_000]
