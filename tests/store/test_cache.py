import json
import os
import re
import shlex
import shutil
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import layerprobe
from layerprobe.core.files import as_storage_path, files_in, write_bytes
from layerprobe.core.messages import logger
from layerprobe.core.urls import map_concurrently
from layerprobe.store import leases
from layerprobe.store.cache import using_store
from layerprobe.store.prune import PruneSelection, prune
from layerprobe.store.root import find_header
from tests.support import forks
from tests.support.s3 import BUCKET

TEXT = ["one two three", "four"]
ELSEWHERE = ".job-00000000-7-00000000-on-node7.lease"


@pytest.fixture(scope="module")
def original(tiny_bert, tmp_path_factory):
    """Layer 1 as tokens, and layer 2 pooled."""
    cache = tmp_path_factory.mktemp("cache")
    layerprobe.extract(tiny_bert, TEXT, layers=2, keep="pooled", cache=cache)
    return layerprobe.extract(tiny_bert, TEXT, layers=1, cache=cache).path


@pytest.fixture
def store(original):
    return shutil.copytree(original, Path("cache", original.name))


def age(store, days):
    for name in files_in(store):
        os.utime(store / name, (time.time() - days * 86400,) * 2)


def test_list_and_prune_from_litter_to_everything(place, original, cli):
    store, ours = place / original.name, set(files_in(original))
    part = f"parts/{next(original.glob('parts/*/rows')).parent.name}"
    litter = {f"{part}/layers/1/c/5/0", f"{part}/rows/.0123abcd-record.json"}
    litter.add(f"{part}/layers/1/c/0/.layerprobe-00000000-7-00000000.draft")
    users = {"notes.txt", f"{part}/layers/1/plot.png", f"{part}/.0123abcd-mine.txt"}
    map_concurrently(
        place, lambda name: write_bytes(store / name, (original / name).read_bytes()), ours
    )
    for name in (*litter, *users, "checkpoints/group/state"):
        write_bytes(store / name, b"x" * 1000)
    ours.add("checkpoints/group/state")
    write_bytes(place / "mine.zarr/zarr.json", b"{}")
    run = partial(cli, "cache", "prune", "--cache", place)

    with using_store(store):
        listing = cli("cache", "list", "--cache", place)[1]
        assert f"held by job {os.getpid()} on" in listing
        status, output, _ = run(store.name)
        assert status == 1 and "kept, as it is held" in output
    assert "1 store(s)" in listing and "not layerprobe's 3.0 kB" in listing and ": text," in listing
    assert "would delete the store" in run("--all", "--dry-run")[1]
    assert set(files_in(store)) == ours | litter | users

    assert "Freed 3.0 kB" in run()[1]
    assert set(files_in(store)) == ours | users
    run("--tokens")
    assert set(files_in(store)) == {n for n in ours if not re.search("layers.1", n)} | users
    assert layerprobe.open_store(store).verify() == []
    assert "3 file(s) that are not layerprobe's stay" in run("--all")[1]
    assert set(files_in(store)) == users | {"zarr.json"}
    for name in users:
        (store / name).unlink()
    run(store.name)
    assert set(files_in(place)) == {"mine.zarr/zarr.json"} and find_header(store) is None


def test_prune_aborts_the_uploads_of_killed_writers_only(s3, original, cli):
    store = as_storage_path(s3.url()) / original.name
    write_bytes(store / "zarr.json", (original / "zarr.json").read_bytes())
    prefix = str(store).removeprefix(f"s3://{BUCKET}/")
    for name in (f"parts/{'0' * 20}/layers/1/c/0/0", "mine.tar"):
        s3.client.create_multipart_upload(Bucket=BUCKET, Key=f"{prefix}/{name}")
    assert "1 file(s)" in cli("cache", "prune", "--cache", store.parent)[1]
    left = s3.client.list_multipart_uploads(Bucket=BUCKET, Prefix=prefix)["Uploads"]
    assert [each["Key"] for each in left] == [f"{prefix}/mine.tar"]


def test_links_newer_formats_and_damaged_headers_are_left_alone(store, original, cli, tmp_path):
    outside = shutil.copytree(original, tmp_path / "outside")
    Path("cache/link.zarr").symlink_to(outside)
    for name in ("layers", "rows/record.json"):
        path = next(store.glob(f"parts/*/{name}"))
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        path.symlink_to(outside / path.relative_to(store))
    newer = shutil.copytree(original, "cache/newer.zarr")
    header = json.loads((original / "zarr.json").read_text())
    header["attributes"]["format_version"] = 2
    Path(newer, "zarr.json").write_text(json.dumps(header))
    damaged = shutil.copytree(original, f"cache/damaged-{'0' * 20}.zarr")
    Path(damaged, "zarr.json").write_text("{")
    assert cli("cache", "list")[1].count("never pruned") == 3
    assert cli("cache", "prune", "--all")[1].count("kept, as") == 3
    for each in (outside, newer, damaged):
        assert set(files_in(Path(each))) == set(files_in(original))
    assert sorted(entry.link for entry in files_in(store).values()) == [False, True, True]


def test_older_than_goes_by_the_last_use(store, cli):
    unused = shutil.copytree(store, Path("cache/unused.zarr"))
    (unused / "parts" / ("0" * 20) / "layers/1/c/3").mkdir(parents=True)
    age(store, 40)
    age(unused, 40)
    layerprobe.open_store(store).pool(1)
    cli("cache", "prune", "--older-than", "6w")
    assert unused.exists()
    cli("cache", "prune", "--older-than", "30d")
    assert list(Path("cache").iterdir()) == [store]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("NAME typo", "Unknown store"), ("--older-than 3", "30d"), ("NAME --all", "every store")],
)
def test_a_mistake_deletes_nothing(arguments, message, store, original, cli):
    status, _, error = cli("cache", "prune", *arguments.replace("NAME", store.name).split())
    assert status == 2 and message in error
    assert set(files_in(store)) == set(files_in(original))


def test_a_lease_ends_with_its_process_here_and_expires_elsewhere(store, cli):
    def die():
        with using_store(store):
            os._exit(0)

    forks.finish(forks.start(die))
    assert list(store.glob(".job-*")) and "held by" not in cli("cache", "list")[1]
    (store / ELSEWHERE).touch()
    assert "held by job 7 on node7" in cli("cache", "prune", "--all")[1]
    age(store, 1)
    cli("cache", "prune", "--all")
    assert not store.exists()


def test_a_lease_is_renewed_and_leaves_no_trace_of_a_store_never_made(place, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.05)
    with using_store(place / "new"):
        assert find_header(place / "new") is None
        (name,) = files_in(place / "new")
        (place / "new" / name).unlink()
        assert any(files_in(place / "new") or time.sleep(0.05) for _ in range(600))
    assert not files_in(place) and not Path("place/new").exists()


def test_a_job_waits_for_a_prune_that_has_begun(store, monkeypatch):
    waiting, events = threading.Event(), []
    monkeypatch.setattr(logger, "warning", lambda _: waiting.set())

    def job():
        with using_store(store):
            events.append("job")

    with leases.leasing(store, "prune"):
        (thread := threading.Thread(target=job)).start()
        assert waiting.wait(60)
        events.append("prune")
    thread.join()
    assert events == ["prune", "job"]


@pytest.mark.parametrize("step", [25, 60, 100])
def test_a_killed_prune_can_be_finished_or_mended(step, store, original, tiny_bert, cli):
    everything = PruneSelection(everything=True)
    assert forks.killed_at(step, lambda: list(prune(store.parent, everything, dry_run=False)))
    shutil.copytree("cache", "copy")
    cli("cache", "prune", "--all", "--cache", "copy")
    assert not files_in(Path("copy"))
    layerprobe.extract(tiny_bert, TEXT, layers=2, keep="pooled")
    mended = layerprobe.extract(tiny_bert, TEXT, layers=1)
    assert mended.verify() == []
    np.testing.assert_array_equal(mended.pool(1), layerprobe.open_store(original).pool(1))


def test_a_read_only_cache_can_be_held_listed_and_read(store, cli, tmp_path):
    expected = layerprobe.open_store(store).pool(1)
    cli("cache", "list")  # its imports

    def read():
        if os.geteuid() == 0:  # who ignores permissions
            os.setuid(65534)
        with using_store(store), using_store(Path("cache/new.zarr")):
            np.testing.assert_array_equal(layerprobe.open_store(store).pool(1), expected)
            assert not list(Path("cache").rglob("*.lease"))
        (outcome,) = prune(store.parent, PruneSelection(everything=True), dry_run=False)
        assert "Permission denied" in outcome.kept_because

    folders = [tmp_path, *(path for path in tmp_path.rglob("*") if path.is_dir())]
    try:
        for folder in folders:
            folder.chmod(0o555)
        assert forks.finish(forks.start(read)) == 0
    finally:
        for folder in folders:
            folder.chmod(0o755)


def test_the_local_commands_of_the_how_to_run(store, cli, tmp_path):
    for name, size in {"tables/a.txt-1.f32": 3000, "tables/a.txt-1.npz": 500, "elmo/w": 9}.items():
        write_bytes(tmp_path / "downloads" / name, bytes(size))
    listing = cli("cache", "list")[1]
    assert "tables/a.txt-1.*: converted word vectors, 3.5 kB" in listing and "elmo: 9 B" in listing
    page = (Path(__file__).parents[2] / "docs/how-to/cache.md").read_text()
    commands = re.findall(r"^layerprobe (cache .*)", page, re.M)
    for command in commands:
        status, output, errors = cli(*shlex.split(command.replace("NAME", store.name), True))
        assert status == 0 and output, errors
    assert not store.exists() and len(files_in(tmp_path / "downloads")) == 3
