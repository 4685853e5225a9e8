"""Two runs in one store, kills, and a full disk."""

import errno
import itertools
import os
import resource
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.core.files import files_in
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.store import root
from layerprobe.store.array import ShardedArray
from layerprobe.store.integrity import DamagedStore
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.writer import ShardWriter
from tests.support import forks

LAYOUT = ArrayLayout("tokens", 8, 4, "float16", "float16", 2, 8)
ONE = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float16)
OTHER = np.nextafter(ONE, np.float16(9))
HEADER = root.Header("key", {}, "one", LayerSpec({"0": 4}), "today", {}, "a CPU")


def write(place, values, layout=LAYOUT):
    array = ShardedArray.create(place, "a", layout)
    ShardWriter(array, array.damage(deep=True)).write(0, values)
    return array


def before_first(monkeypatch, owner, name, act):
    """Let another run `act` just before the next call of this function."""
    original = getattr(owner, name)

    def late(*arguments):
        monkeypatch.setattr(owner, name, original)
        act()
        return original(*arguments)

    monkeypatch.setattr(owner, name, late)


def test_writers_that_take_turns_never_mix_and_the_first_to_finish_stands(place):
    array = ShardedArray.create(place, "a", LAYOUT)
    first, second = ShardWriter(array, [0]), ShardWriter(array, [0])
    first.write(0, ONE[:3])
    second.write(0, OTHER[:5])
    first.write(3, ONE[3:])
    np.testing.assert_array_equal(array.read(0, 8), ONE)
    second.write(5, OTHER[5:])
    np.testing.assert_array_equal(array.read(0, 8), ONE)
    assert sorted(files_in(array.path)) == ["c/0/0", "records/0.json", "zarr.json"]


def test_a_record_that_lands_on_the_other_runs_shard_is_put_right(place, monkeypatch):
    before_first(monkeypatch, ShardedArray, "commit", lambda: write(place, OTHER))
    array = write(place, ONE)
    assert array.damage(deep=True) == {}
    np.testing.assert_array_equal(array.read(0, 8), ONE)


def test_a_reader_follows_a_replaced_shard_but_never_takes_one_without_its_record(
    place, monkeypatch
):
    array, other = write(place / "one/part", ONE), write(place / "two/part", OTHER)
    array.read(0, 8)
    array.shard_path(0).write_bytes(other.shard_path(0).read_bytes())
    with pytest.raises(DamagedStore, match="checksum"):
        array.read(0, 8)
    record = other.record_path(0).read_bytes()
    # The other run's record arrives while the reader pauses before its next attempt.
    pause = SimpleNamespace(sleep=lambda _: array.record_path(0).write_bytes(record))
    monkeypatch.setattr("layerprobe.store.integrity.time", pause)
    np.testing.assert_array_equal(array.read(0, 8), OTHER)


def test_float32_after_an_overflow_outlasts_a_slower_run(place):
    slow = ShardWriter(ShardedArray.create(place, "a", LAYOUT), [0])
    wide, values = replace(LAYOUT, dtype="float32", token_dtype="float32"), ONE.astype("f4") * 1e5
    write(place, values, wide)
    slow.write(0, ONE)
    assert ShardedArray.create(place, "a", LAYOUT).layout == wide
    np.testing.assert_array_equal(ShardedArray.open(place, "a").read(0, 8), values)


def test_of_two_that_make_a_store_the_first_wins(place, monkeypatch):
    # The other run comes between the look for a header and the listing of the folder.
    before_first(monkeypatch, type(place), "glob", lambda: root.create_store(place / "a", HEADER))
    root.create_store(place / "a", replace(HEADER, created="later"))
    assert root.read_header(place / "a").created == "today"
    before_first(monkeypatch, root, "create_json", lambda: root.create_store(place / "b", HEADER))
    with pytest.raises(LayerprobeError, match="Another run has just made"):
        root.create_store(place / "b", replace(HEADER, key="other"))
    assert root.read_header(place / "b").key == "key"


def test_two_processes_that_differ_in_the_last_bit_leave_a_whole_store(
    place, tiny_bert, sentences, small_shards
):
    text, together = sentences[:6], forks.context.Barrier(2)
    expected = layerprobe.extract(tiny_bert, text, layers=2).pool(2)

    def run(layers, nudge):
        original = ShardWriter.write

        def in_step(self, start, values):
            if self.array.path.name == "2" and not start:
                together.wait(100)
            original(self, start, np.nextafter(values, np.float16(99)) if nudge else values)

        ShardWriter.write = in_step
        store = layerprobe.extract(tiny_bert, text, layers=layers, cache=place)
        np.testing.assert_allclose(store.pool(2), expected, atol=2e-3)

    runs = [forks.start(run, "2", False), forks.start(run, "2,3", True)]
    assert list(map(forks.finish, runs)) == [0, 0]
    (store,) = place.glob("*")
    assert layerprobe.open_store(store).verify() == []
    assert not [name for name in files_in(store) if "/." in f"/{name}"]


def test_after_a_kill_at_any_step_a_shard_is_absent_or_right_and_a_rerun_mends_it(tmp_path):
    write(tmp_path / "warm", ONE)  # so that no step is an import
    for step in itertools.count():
        folder = tmp_path / str(step)
        killed = forks.killed_at(step, lambda folder=folder: write(folder, OTHER))
        array = ShardedArray.open(folder, "a")
        recorded = array is not None and not array.damage(deep=False)
        np.testing.assert_array_equal(write(folder, ONE).read(0, 8), OTHER if recorded else ONE)
        assert recorded or not list(folder.rglob("*.draft"))
        if not killed:
            break
    assert step > 8


def test_temporary_shards_left_on_other_machines_go_once_their_shard_is_whole(tmp_path):
    (folder := tmp_path / "a/c/0").mkdir(parents=True)
    silent, busy = (folder / f".layerprobe-00000000-{pid}-00000000.draft" for pid in (1, 2))
    silent.touch()
    busy.touch()
    os.utime(silent, (0, 0))
    write(tmp_path, ONE)
    assert (silent.exists(), busy.exists()) == (False, True)


@pytest.mark.parametrize(("limit", "failing"), [(40, ".draft"), (3000, ".draft"), (6000, "0.json")])
def test_a_write_to_a_full_disk_leaves_no_record(limit, failing, tmp_path, monkeypatch):
    layout = ArrayLayout("tokens", 64, 4, "float16", "float16", 1, 64)
    array, values = ShardedArray.create(tmp_path, "a", layout), np.tile(ONE, (8, 1))

    def write_with_a_size_limit():
        commit = ShardedArray.commit

        def shrink(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        ShardedArray.commit = lambda *arguments: (shrink(10), commit(*arguments))
        shrink(limit)
        with pytest.raises(OSError, match=failing) as caught:
            ShardWriter(array, [0]).write(0, values)
        assert caught.value.errno == errno.EFBIG

    assert forks.finish(forks.start(write_with_a_size_limit)) == 0
    assert set(files_in(array.path)) <= {"zarr.json", "c/0/0"}
    np.testing.assert_array_equal(write(tmp_path, values, layout).read(0, 64), values)
