"""Making seeded, stratified train, dev and test splits that keep each group on one side."""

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
    """Return 'train', 'dev' or 'test' for any spelling of those in a cell or key, or else ''."""
    return _SPLITS.get(name.lower(), "")


def number_distinct(values: Iterable[Hashable]) -> Ints:
    """Number the distinct values from 0 in order of appearance, and return (values,) numbers."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def connected_groups(first: Ints, second: Ints) -> Ints:
    """Group the rows that share a number in `first` or `second`, directly or through other rows.

    The arguments and the resulting group numbers are all (rows,).
    """
    from scipy.sparse import coo_array, csgraph

    size = int(first.max() + second.max()) + 2
    graph = coo_array((np.ones(len(first), bool), (first, second + first.max() + 1)), (size, size))
    return number_distinct(csgraph.connected_components(graph, directed=False)[1][first].tolist())


def stratified_split(
    strata: Ints, groups: Ints, shares: dict[str, float], seed: int
) -> NDArray[np.str_]:
    """Split rows at random within each stratum, keeping each group whole, in near-linear time.

    A stratum with as many groups as there are splits gives each split at least one.

    Args:
        strata: (rows,) each row's stratum, such as its class. A group has that of its first row.
        groups: (rows,) each row's group.
        shares: The share of the rows that each split should get, by its name.
        seed: Seeds the order of the groups.

    Returns:
        (rows,) the name of each row's split.
    """
    _, first_rows, group_of_row, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    group_strata = strata[first_rows]
    order = np.random.RandomState(seed).permutation(len(sizes))
    order = order[np.argsort(group_strata[order], kind="stable")]
    edges = np.cumsum(list(shares.values()))[:-1]
    split_of_group = np.empty(len(sizes), np.int64)
    for members in np.split(order, np.flatnonzero(np.diff(group_strata[order])) + 1):
        # With the stratum's groups laid end to end, each goes to the split that holds its middle.
        middles = (np.cumsum(sizes[members]) - sizes[members] / 2) / sizes[members].sum()
        cuts = np.searchsorted(middles, edges)
        if len(members) >= len(shares):  # move the cuts so that no split is empty
            for i in range(len(cuts)):
                lowest = cuts[i - 1] + 1 if i > 0 else 1
                cuts[i] = np.clip(cuts[i], lowest, len(members) - len(cuts) + i)
        split_of_group[members] = np.searchsorted(cuts, np.arange(len(members)), "right")
    return np.array(list(shares))[split_of_group[group_of_row]]


def complete_splits(
    splits: NDArray[np.str_], strata: Ints, groups: Ints, seed: int
) -> tuple[NDArray[np.str_], str]:
    """Complete the given splits to train, dev and test, and return them with a clause on how.

    A single split is divided 80/10/10. Of two, the later becomes test, and a tenth of the earlier
    becomes dev. All arrays are (rows,); `strata` and `groups` are as for `stratified_split`.
    """
    present = set(splits.tolist())
    splits = splits.astype("<U5")  # a copy, wide enough for 'train'
    if len(present) == 3:
        return splits, "its own splits"
    if len(present) == 1:
        shares = {"train": 0.8, "dev": 0.1, "test": 0.1}
        return stratified_split(strata, groups, shares, seed), f"a split made with seed {seed}"
    source, held_out = [name for name in ("train", "dev", "test") if name in present]
    splits[splits == held_out] = "test"
    rows = np.flatnonzero(splits == source)
    splits[rows] = stratified_split(strata[rows], groups[rows], {"train": 0.9, "dev": 0.1}, seed)
    how = f"trained on its {source} data less a tenth for dev, and tested on its {held_out} data"
    return splits, how


def sizes_of(splits: NDArray[np.str_]) -> str:
    """Format the sizes of the splits, as in 'train 80, dev 10, test 10' or 'dev 50, test 50'."""
    names = ("train", "dev", "test") if "train" in splits else ("dev", "test")
    return ", ".join(f"{name} {int((splits == name).sum()):,}" for name in names)


def warn_of_small_test(task: str, units: Ints, examples: str, unit: str, advice: str) -> None:
    """Warn if the test split is too small to tell layers apart.

    Args:
        task: The task's name.
        units: (test examples,) the number of the group or sentence that each belongs to.
        examples: What to call the examples in the warning, such as 'word(s)'.
        unit: What to call a unit, such as 'sentence'.
        advice: The last sentence of the warning.
    """
    count = len(np.unique(units))
    if len(units) >= _SMALL_TEST and count >= _FEW_UNITS:
        return
    size = f"{len(units):,} {examples}"
    if count < min(len(units), _FEW_UNITS):
        size += f" in {count} {unit}(s)"
    warn(
        f"The test set of {task} has only {size}, which is too small to tell layers apart unless "
        f"they differ widely. {advice}"
    )
