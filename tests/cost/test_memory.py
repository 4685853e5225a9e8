import errno
import gc
import sys
from pathlib import Path

import numpy as np
import pytest

import layerprobe
from layerprobe.core import scratch
from layerprobe.core.devices import cpu, free_memory
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.memory import (
    RESERVE_BYTES,
    cgroup_free_memory,
    memory_cap,
    parse_memory,
    used_memory,
)
from tests.cost.measuring import stated

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("text", "size"),
    [("8GB", 8e9), ("1.5 GiB", 1.5 * 2**30), ("900mb", 9e8), ("64G", 64e9), (2 * 10**9, 2e9)],
)
def test_sizes(text, size):
    assert parse_memory(text) == size


@pytest.mark.parametrize("text", ["8", "", "lots", "-1GB", "0GB", "8GBs", "1,5GB", True, np.nan])
def test_nonsense_is_refused(text):
    with pytest.raises(LayerprobeError, match="such as 8GB"):
        layerprobe.sweep("elmo", memory=text)


def test_a_cap_counts_what_the_process_holds_and_ends_with_its_block():
    with memory_cap(used_memory() + RESERVE_BYTES + 100_000_000):
        held = np.ones(60_000_000, np.uint8)
        assert free_memory(cpu()) == pytest.approx(100e6 - held.nbytes, abs=10e6)
        with memory_cap(None):
            assert free_memory(cpu()) > 100e6
    assert free_memory(cpu()) > 100e6


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")


def test_slurm_limits_an_ancestor_and_its_file_cache_counts_as_free(tmp_path):
    write(
        {
            "proc/cgroup": "0::/job/step",
            "proc/mountinfo": f"9 1 0:9 / {tmp_path}/fs rw shared:4 - cgroup2 cgroup2 rw",
            "fs/job/step/memory.max": "max",
            "fs/job/memory.max": 1000,
            "fs/job/memory.current": 900,
            "fs/job/memory.stat": "anon 600\nactive_file 100\ninactive_file 200",
        }
    )
    assert list(cgroup_free_memory(Path("proc"))) == [400]
    assert not list(cgroup_free_memory(Path("nowhere")))


def test_a_container_sees_its_own_version_1_cgroup_at_the_top(tmp_path):
    write(
        {
            "proc/cgroup": "5:cpu:/docker/a\n4:memory:/docker/a",
            "proc/mountinfo": f"9 1 0:9 /docker/a {tmp_path}/fs rw - cgroup cgroup rw,memory",
            "fs/memory.limit_in_bytes": 1000,
            "fs/memory.usage_in_bytes": 500,
            "fs/memory.stat": "total_active_file 10\ntotal_inactive_file 20",
        }
    )
    assert list(cgroup_free_memory(Path("proc"))) == [530]


@linux
@pytest.mark.parametrize("can_reserve", [True, False])
def test_a_map_has_its_blocks_before_it_is_written(can_reserve, tmp_path, monkeypatch):
    if not can_reserve:
        monkeypatch.setattr(scratch, "try_preallocate", lambda *_: errno.EOPNOTSUPP)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: (dir / "file").open("w+b"))
    with memory_cap("1MB"):
        vectors = scratch.allocate_vectors((1500, 1000), tmp_path)
    assert isinstance(vectors, np.memmap)
    assert 512 * (tmp_path / "file").stat().st_blocks >= vectors.nbytes


def test_a_full_disk_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "try_preallocate", lambda *_: errno.ENOSPC)
    with memory_cap("1MB"), pytest.raises(LayerprobeError, match=r"4\.0 MB of vectors.*No space"):
        scratch.allocate_vectors((1000, 1000), tmp_path)


@pytest.mark.parametrize("command", ["extract", "sweep"])
def test_a_cap_below_the_model_is_refused(command, cli, tiny_elmo):
    arguments = command, "elmo", "--weights", tiny_elmo, "--limit", 30, "--memory", "20MB"
    arguments += "--tasks", "starter-tense"
    status, _, error = cli(*arguments)
    assert status == 2 and "--precision bf16" in error and stated(error, "needs") > 20e6
    assert not Path("cache").exists() and not Path("runs").exists()


def test_a_protocol_that_cannot_stream_is_refused(tiny_elmo):
    wide = "concat:" + "+".join("012" * 200)  # its covariance takes 700 MB
    cap = used_memory() + 2 * RESERVE_BYTES
    with pytest.raises(LayerprobeError, match='"senteval-fast", which streams'):
        layerprobe.sweep(
            "elmo", weights=tiny_elmo, limit=30, layers=wide, protocol="quick", memory=cap
        )


@pytest.mark.filterwarnings("ignore:constrained_layout")  # its label is very long
def test_vectors_that_a_cap_leaves_no_room_for_stream_with_the_same_scores(vectors, monkeypatch):
    mapped, preallocate = [], scratch.try_preallocate

    def record(file, size):
        mapped.append(size)
        return preallocate(file, size)

    monkeypatch.setattr(scratch, "try_preallocate", record)
    options = {"weights": vectors, "tasks": "starter-tense", "protocol": "senteval-fast"}
    options["layers"] = "concat:" + "+".join("0" * 80)
    free = layerprobe.sweep("glove", **options, out="free")
    assert not mapped
    gc.collect()
    cap = used_memory() + RESERVE_BYTES + 70_000_000
    assert layerprobe.sweep("glove", **options, memory=cap).table.equals(free.table)
    assert mapped == [3900 * 80 * 50 * 4]
