"""Windows cannot rename or delete a file that is open or mapped."""

import sys
from pathlib import Path

import numpy as np
import pytest

import layerprobe
from layerprobe.core.downloads import fetch
from tests.support.windows import forbid_changes_to_files_in_use

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it imitates Windows through /proc")


@pytest.fixture
def store(tiny_bert, sentences):
    return layerprobe.extract(tiny_bert, sentences[:20], layers=1, out="store")


@pytest.fixture
def refused(store, monkeypatch):
    return forbid_changes_to_files_in_use(monkeypatch)


@pytest.mark.parametrize("pooling", ["mean", "max/standardize"])
def test_pool_unmaps_its_file_before_renaming_it(pooling, store, refused, cli):
    for _ in range(2):  # the second replaces the first
        status, _, errors = cli("pool", "store", "--pooling", pooling, "--out", "out/v.npy")
        assert status == 0 and not refused, errors
    np.testing.assert_array_equal(np.load("out/v.npy"), store.pool(1, pooling))


def test_a_pool_that_fails_reports_its_own_error_and_leaves_nothing(store, refused):
    shard = max(store.path.glob("parts/*/*/*/c/**/0"), key=lambda path: path.stat().st_size)
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(layerprobe.LayerprobeError, match="checksum"):
        store.pool(1, out="out/v.npy")
    assert not refused and not any(Path("out").iterdir())


def test_a_file_that_an_earlier_result_still_maps_is_named(store, refused):
    earlier = store.pool(1, "mean", out="out/v.npy")
    with pytest.raises(layerprobe.LayerprobeError, match=r"v\.npy.*delete that array"):
        store.pool(1, "max", out="out/v.npy")
    np.testing.assert_array_equal(earlier, store.pool(1, "mean"))
    assert list(Path("out").iterdir()) == [Path("out/v.npy")]


def test_a_download_whose_check_maps_it_and_fails_is_deleted(server, monkeypatch, tmp_path):
    def check(path):
        values = np.memmap(path, mode="r")
        raise layerprobe.LayerprobeError(f"{path} has {len(values)} bytes")

    server.files["/file"] = b"123"
    refused = forbid_changes_to_files_in_use(monkeypatch)
    with pytest.raises(layerprobe.LayerprobeError, match="the reply has 3 bytes"):
        fetch([f"{server.url}/file"], tmp_path / "out/file", check, "By hand.")
    assert not refused and not any(Path("out").iterdir())
