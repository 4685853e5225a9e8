"""A sweep's stores, when they are damaged or others are at them."""

from dataclasses import replace
from pathlib import Path

import pytest

import layerprobe
from layerprobe.extraction import filling
from layerprobe.results.folder import RunFolder
from layerprobe.store.cache import cache_path
from layerprobe.store.prune import PruneSelection, prune
from layerprobe.store.zarr_groups import group_attributes

OPTIONS = {"tasks": "starter-length", "limit": 60, "layers": 0}


def sweep(encoders="random-vectors", **changes):
    return layerprobe.sweep(encoders, protocol="quick", **OPTIONS | changes)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_cached_store_gets_its_header_back(damage, computed):
    expected = sweep().scores()
    (header,) = Path("cache").glob("*/zarr.json")
    damage(header), computed.clear()
    assert sweep(out="again").scores().equals(expected) and not computed
    assert layerprobe.open_store(header.parent).verify() == []


def test_prune_spares_a_store_whose_turn_is_still_to_come(monkeypatch, computed):
    encoders = ["random-vectors", "random-vectors@width=8"]
    sweep(encoders), computed.clear()
    save = RunFolder.save

    def prune_first(self, finished):
        list(prune(cache_path(None), PruneSelection(everything=True), dry_run=False))
        save(self, finished)

    monkeypatch.setattr(RunFolder, "save", prune_first)
    assert len(sweep(encoders, out="again").scores()) == 2 and not computed


def test_mending_pooled_vectors_leaves_abandoned_tokens_alone():
    expected = sweep(keep="pooled").scores()
    layerprobe.extract("random-vectors", **OPTIONS)
    (tokens,), (pooled,) = (
        Path("cache").glob(f"*/*/*/{n}/c/0/0") for n in ("layers/0", "pooled/0/*")
    )
    tokens.unlink()
    pooled.write_bytes(b"\xff" + pooled.read_bytes()[1:])
    assert sweep(keep="pooled", out="again").scores().equals(expected) and not tokens.exists()


def test_a_run_whose_layout_loses_writes_the_winners(monkeypatch):
    fill_shards, cut = filling.fill_shards, []

    def overtaken(part, plan, encoder, names, shards, title):
        fill_shards(part, plan, encoder, names, shards, title)
        if not cut:
            array = part.array(*names)
            cut.append(replace(array.layout, chunk_rows=100, shard_rows=200))
            layerprobe.core.files.write_json(array.path / "zarr.json", cut[0].zarr_metadata())

    monkeypatch.setattr(filling, "fill_shards", overtaken)
    store = layerprobe.extract("random-vectors", **OPTIONS)
    assert store.verify() == []
    assert group_attributes(next(store.path.glob("parts/*/layers/0")))["shard_rows"] == 200
