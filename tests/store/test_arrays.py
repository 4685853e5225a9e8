import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from layerprobe.store.array import ReadBuffer, ShardedArray
from layerprobe.store.integrity import DamagedStore
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.writer import ShardWriter


@st.composite
def layouts(draw):
    dtype, chunk = draw(st.sampled_from(["float16", "float32"])), draw(st.integers(1, 7))
    rows, width, chunks = draw(st.integers(0, 60)), draw(st.integers(1, 4)), draw(st.integers(1, 4))
    return ArrayLayout("tokens", rows, width, dtype, dtype, chunk, chunk * chunks)


def write(folder, layout, cuts=(), shards=None, name="a"):
    values = np.random.default_rng(0).normal(size=(layout.rows, layout.width)).astype(layout.dtype)
    array = ShardedArray.create(Path(folder), name, layout)
    writer = ShardWriter(array, range(layout.shards) if shards is None else shards)
    edges = sorted([0, *(min(cut, layout.rows) for cut in cuts), layout.rows])
    for start, stop in itertools.pairwise(edges):
        writer.write(start, values[start:stop])
    return array, values


@given(layouts(), st.lists(st.integers(0, 60), max_size=6), st.integers(0, 60), st.integers(0, 60))
def test_any_layout_reads_back_here_and_in_plain_zarr(layout, cuts, a, b):
    with tempfile.TemporaryDirectory() as folder:
        array, values = write(folder, layout, cuts)
        start, stop = sorted([min(a, layout.rows), min(b, layout.rows)])
        for buffer in (None, ReadBuffer()):
            np.testing.assert_array_equal(array.read(start, stop, buffer), values[start:stop])
        np.testing.assert_array_equal(zarr.open_array(array.path, mode="r")[...], values)
        assert ShardedArray.open(Path(folder), "a").damage(deep=True) == {}


@given(layouts(), st.sets(st.integers(0, 9)))
def test_only_written_shards_are_present(layout, shards):
    with tempfile.TemporaryDirectory() as folder:
        array, _ = write(folder, layout, shards=shards)
        assert set(array.damage(deep=False)) == set(range(layout.shards)) - shards


LAYOUT = ArrayLayout("tokens", 40, 3, "float16", "float16", 4, 12)


@given(st.integers(0, 3), st.integers(0, 10_000), st.integers(0, 7))
def test_any_flipped_bit_is_found(shard, place, bit):
    with tempfile.TemporaryDirectory() as folder:
        array, values = write(folder, LAYOUT)
        content = bytearray(array.shard_path(shard).read_bytes())
        content[place % len(content)] ^= 1 << bit
        array.shard_path(shard).write_bytes(content)
        assert list(array.damage(deep=True)) == [shard]
        try:
            found = array.read(0, 40)
        except DamagedStore:
            return
        np.testing.assert_array_equal(found, values)  # the bit was in zarr's chunk index


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda a: a.shard_path(1).unlink(), "is missing"),
        (lambda a: a.shard_path(1).write_bytes(b""), "has 0 bytes"),
        (lambda a: a.shard_path(1).write_bytes(bytes(a.layout.file_bytes(1))), "checksum"),
        (lambda a: a.shard_path(1).write_bytes(a.shard_path(0).read_bytes()), "checksum"),
        (lambda a: a.record_path(1).unlink(), "no record"),
        (lambda a: a.record_path(1).write_text('{"array'), "no record"),
        (lambda a: a.record_path(1).write_bytes(a.record_path(0).read_bytes()), "no record"),
    ],
)
def test_a_lost_shard_is_an_error_never_zeros(damage, message, tmp_path):
    array, values = write(tmp_path, LAYOUT)
    damage(array)
    with pytest.raises(DamagedStore, match=message):
        array.read(0, 40)
    np.testing.assert_array_equal(array.read(24, 40), values[24:])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda a: a.shard_path(1).unlink(), "is missing"),
        (lambda a: a.shard_path(1).write_bytes(b""), "has 0 bytes"),
        (lambda a: a.shard_path(1).write_bytes(a.shard_path(0).read_bytes()), "checksum"),
    ],
)
def test_a_shard_that_is_lost_between_two_reads_is_an_error(damage, message, tmp_path):
    array, _ = write(tmp_path, LAYOUT)
    buffer = ReadBuffer()  # which still holds the right values
    array.read(0, 40, buffer)
    damage(array)
    with pytest.raises(DamagedStore, match=message):
        array.read(0, 40, buffer)


def test_an_unfinished_shard_does_not_count(tmp_path):
    array, values = write(tmp_path, LAYOUT, shards=[1, 2, 3])
    writer = ShardWriter(array, [0])
    writer.write(0, values[:11])
    writer.close()
    assert list(array.damage(deep=False)) == [0]
    assert not list(array.shard_path(0).parent.iterdir())


def test_a_layer_moved_to_another_name_does_not_count(tmp_path):
    write(tmp_path, LAYOUT)[0].path.rename(tmp_path / "b")
    assert len(ShardedArray.open(tmp_path, "b").damage(deep=False)) == 4


def test_a_million_sentences_of_bert_base_make_hundreds_of_files():
    assert 13 * 2 * ArrayLayout.plan("tokens", 25_000_000, 768, "float16").shards < 1000
