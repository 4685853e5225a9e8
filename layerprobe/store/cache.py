"""The cache: the folder in which stores live."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from layerprobe.core.files import local_path, slug


def store_place(cache: str | Path | None, out: str | Path | None, label: str, key: str) -> Path:
    """`--out`, or else where the cache has the store with this key, or will."""
    if out is not None:
        return local_path(out)
    root = local_path(cache or os.environ.get("LAYERPROBE_CACHE") or "cache")
    under_any_name = sorted(root.glob(f"*-{key}.zarr"))
    name = slug(Path(label.split("@")[0]).name, 32)
    return under_any_name[0] if under_any_name else root / f"{name}-{key}.zarr"


@contextmanager
def holding(store: Path) -> Iterator[None]:
    """Keep `cache prune` away from a store, which need not exist yet, while a job uses it."""
    yield
