import pickle
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.core.files import as_storage_path, file_info, files_in, free_disk, read_json
from layerprobe.core.urls import StorageError
from layerprobe.store.array import ShardedArray
from layerprobe.store.integrity import DamagedStore
from layerprobe.store.layout import ArrayLayout
from layerprobe.store.root import find_header, parts_of
from layerprobe.store.writer import ShardWriter
from tests.support.s3 import BUCKET, READ_ONLY_KEY


def contents(place):
    return {name: (place / name).read_bytes() for name in files_in(place) if name != "zarr.json"}


def test_a_store_on_s3_has_the_bytes_of_a_local_one_and_is_mended_alike(
    s3, cli, tiny_bert, sentences, small_shards, computed, monkeypatch
):
    Path("t.txt").write_text("\n".join(sentences[:11]))
    local = layerprobe.extract(tiny_bert, "t.txt", layers=2)
    monkeypatch.setenv("LAYERPROBE_CACHE", s3.url())
    extract = ("extract", tiny_bert, "--text", "t.txt", "--layers", 2)
    url = cli(*extract)[1].strip()
    place = as_storage_path(url)
    assert url.startswith("s3://") and pickle.loads(pickle.dumps(place)) == place
    assert contents(place) == contents(local.path)
    (part,) = parts_of(place)
    layer = f"parts/{part.key}/layers/2"
    ours, theirs = (zarr.open_group(str(each), mode="r")[layer] for each in (url, local.path))
    np.testing.assert_array_equal(ours[...], theirs[...])

    (place / layer / "c/1/0").unlink()
    (place / layer / "c/2/0").write_bytes(bytes(file_info(place / layer / "c/2/0").size))
    status, problems, _ = cli("verify", url)
    assert status == 1 and "c/1/0 is missing" in problems and "c/2/0 fails its" in problems
    with pytest.raises(DamagedStore):
        layerprobe.open_store(url).pool(2)
    assert cli(*extract)[0] == 0

    computed.clear()
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", READ_ONLY_KEY)
        assert cli("pool", url, "--out", "v.npy")[0] == 0
        np.testing.assert_array_equal(np.load("v.npy"), local.pool(2))
        Path("t.txt").rename("renamed.txt")  # a name that it cannot record
        assert cli("extract", tiny_bert, "--text", "renamed.txt", "--layers", 2)[0] == 0
        assert not computed
        assert "layers 2: tokens" in cli("info", url)[1]
        assert "kept, as deleting failed" in cli("cache", "prune", "--all")[1]

    part.drop_arrays()
    assert part.array_names() == [] and part.index_damage() == []


def test_a_large_shard_goes_up_in_parts_and_leaves_no_temporary_file(s3, monkeypatch, tmp_path):
    monkeypatch.setattr("layerprobe.core.urls.PART_BYTES", 5 << 20)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    values = np.random.default_rng(0).random((11_000, 256), np.float32)
    array = ShardedArray.create(
        as_storage_path(s3.url()), "a", ArrayLayout.plan("tokens", 11_000, 256, "f4")
    )
    ShardWriter(array, [0]).write(0, values)
    key = str(array.shard_path(0)).removeprefix(f"s3://{BUCKET}/")
    assert s3.client.head_object(Bucket=BUCKET, Key=key)["ETag"].endswith('-3"')
    assert array.shard_path(0).tag()
    np.testing.assert_array_equal(array.read(1234, 10_999), values[1234:10_999])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("bucket", "bucket does not exist.*create it"),
        ("secret", "signature.*AWS_SECRET_ACCESS_KEY"),
        ("no keys", "locate credentials.*AWS_ACCESS_KEY_ID"),
        ("endpoint", "Could not connect.*AWS_ENDPOINT_URL"),
        ("extra", r"layerprobe\[s3\]"),
    ],
)
def test_a_wrong_set_up_is_named(fault, message, s3, cli, monkeypatch):
    url = "s3://no-such-bucket/cache" if fault == "bucket" else s3.url()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if fault == "secret":
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        elif fault == "no keys":
            monkeypatch.delenv("AWS_ACCESS_KEY_ID")
            monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        elif fault == "endpoint":
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
            monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        elif fault == "extra":
            url = url.replace("s3://", "s3a://")  # a name that fsspec has not yet looked up
            monkeypatch.setitem(sys.modules, "s3fs", None)
        with pytest.raises(LayerprobeError, match=message):
            layerprobe.open_store(url)
        status, output, error = cli("cache", "list", "--cache", url)
    assert (status, output) == (2, "") and url in error


def test_a_failing_server_never_reads_as_absent(s3, server, monkeypatch):
    class Failing(dict):
        def get(self, path):
            return 500, {}

    server.files, place = Failing(), as_storage_path(s3.url())
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    for ask in (read_json, file_info, files_in, find_header, parts_of, type(place).tag):
        with pytest.raises(StorageError):
            ask(place)


def test_urls_are_never_taken_for_folders(tmp_path):
    assert as_storage_path(f"file://{tmp_path}") == tmp_path
    assert str(as_storage_path("s3://bucket//a/") / "b") == "s3://bucket/a/b"
    assert free_disk(as_storage_path("s3://bucket")) > 1e17
    for mistake in (Path("s3://bucket/a"), "s3://"):
        with pytest.raises(LayerprobeError, match="not a whole URL"):
            as_storage_path(mistake)
