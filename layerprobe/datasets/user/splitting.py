"""Seeded, stratified splits that keep groups on one side, in time close to linear."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.messages import warn
from layerprobe.core.ragged import Ints

SPLIT_NAMES = {
    "train": ["train", "training"],
    "dev": ["dev", "development", "val", "valid", "validation", "testa"],
    "test": ["test", "testing", "testb"],
}
"""How files and columns spell each split."""
_SPLITS = {name: split for split, names in SPLIT_NAMES.items() for name in names}
_SPLITS |= {"tr": "train", "va": "dev", "te": "test"}  # in a file name, these would be languages
# The 95% interval of an accuracy near 50 reaches 4.4 points either way with this many examples.
_SMALL_TEST = 500
_FEW_UNITS = 20


def split_named(name: str) -> str:
    """'train', 'dev' or 'test' for any spelling of those in a cell or a key; otherwise empty."""
    return _SPLITS.get(name.lower(), "")


def numbered(values: Iterable[Hashable]) -> Ints:
    """The same number for equal values, from 0 in order of appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def linked(first: Ints, second: Ints) -> Ints:
    """Groups of the rows that share either number, directly or through other rows."""
    from scipy.sparse import coo_array, csgraph

    size = int(first.max() + second.max()) + 2
    graph = coo_array((np.ones(len(first), bool), (first, second + first.max() + 1)), (size, size))
    return numbered(csgraph.connected_components(graph, directed=False)[1][first].tolist())


def stratified_split(
    strata: Ints, groups: Ints, shares: dict[str, float], seed: int
) -> NDArray[np.str_]:
    """Each row's split. A group counts in the stratum of its first row.

    A stratum with as many groups as there are splits gives each split at least one.
    """
    _, firsts, group, sizes = np.unique(groups, True, True, True)
    order = np.random.RandomState(seed).permutation(len(sizes))
    order = order[np.argsort(strata[firsts[order]], kind="stable")]
    edges, chosen = np.cumsum(list(shares.values()))[:-1], np.empty(len(sizes), np.int64)
    for members in np.split(order, np.flatnonzero(np.diff(strata[firsts[order]])) + 1):
        middles = (np.cumsum(sizes[members]) - sizes[members] / 2) / sizes[members].sum()
        cuts = np.searchsorted(middles, edges)
        for i in range(len(cuts)) if len(members) >= len(shares) else ():
            cuts[i] = np.clip(cuts[i], cuts[i - 1] + 1 if i else 1, len(members) - len(cuts) + i)
        chosen[members] = np.searchsorted(cuts, np.arange(len(members)), "right")
    return np.array(list(shares))[chosen[group]]


def with_dev_and_test(
    splits: NDArray[np.str_], strata: Ints, groups: Ints, seed: int
) -> tuple[NDArray[np.str_], str]:
    """Fill in what the given splits lack, and say how. 'all' rows are split three ways."""
    present, splits = set(splits.tolist()), splits.astype("<U5")
    if len(present) == 3:
        return splits, "its own splits"
    if len(present) == 1:
        return stratified_split(
            strata, groups, {"train": 0.8, "dev": 0.1, "test": 0.1}, seed
        ), f"a split made with seed {seed}"
    source, held = [name for name in ("train", "dev", "test") if name in present]
    splits[splits == held] = "test"
    rows = np.flatnonzero(splits == source)
    splits[rows] = stratified_split(strata[rows], groups[rows], {"train": 0.9, "dev": 0.1}, seed)
    return (
        splits,
        f"trained on its {source} data less a tenth for dev, and tested on its {held} data",
    )


def sizes_of(splits: NDArray[np.str_]) -> str:
    """Such as 'train 80, dev 10, test 10'."""
    return ", ".join(f"{name} {int((splits == name).sum()):,}" for name in ("train", "dev", "test"))


def warn_of_small_test(task: str, units: Ints, example: str, unit: str, advice: str) -> None:
    """Warn if the test split cannot tell layers apart.

    `units` has the group or sentence of each test example. `example` and `unit` name those.
    """
    count = len(np.unique(units))
    if len(units) >= _SMALL_TEST and count >= _FEW_UNITS:
        return
    size = f"{len(units):,} {example}(s)"
    if count < min(len(units), _FEW_UNITS):
        size += f" in {count} {unit}(s)"
    warn(
        f"The test set of {task} has only {size}, which is too small to tell layers apart unless "
        f"they differ widely. {advice}"
    )
