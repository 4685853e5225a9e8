"""Chooses the dev and test rows of a task that trains nothing."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn
from layerprobe.core.ragged import Ints
from layerprobe.datasets.catalogue import Task
from layerprobe.datasets.user.splitting import stratified_split

_DEV_SHARE = 0.5


def split_roles(present: set[str]) -> dict[str, str]:
    """Return what each of the data's splits is used as: 'dev', 'test', or 'all' if it is divided.

    The last of train, dev and test is tested, and the one before it chooses the layer. If there are
    three, train is left out of the result.
    """
    ordered = [name for name in ("all", "train", "dev", "test") if name in present]
    if len(ordered) > 1:
        return {ordered[-2]: "dev", ordered[-1]: "test"}
    return {ordered[0]: "test" if ordered[0] == "test" else "all"}


def hold_out_dev(
    task: Task, roles: dict[str, str], given: NDArray[np.str_], groups: Ints, seed: int
) -> tuple[NDArray[np.str_], str]:
    """Return each row's split, and a clause on how that was decided.

    Args:
        task: Its option `dev` is the share to hold out of data that has a single split.
        roles: From `split_roles`.
        given: (rows,) the data's own splits, or 'all'.
        groups: (rows,) numbers that are equal for rows that must stay on one side.
        seed: Seeds a split that is made here.
    """
    splits = np.array([roles.get(name, name) for name in given.tolist()], "<U5")
    if "dev" in splits:
        if "dev" in task.options:
            raise LayerprobeError(f"{task.name} has dev data of its own. Leave @dev= out.")
        dev, test = roles
        return splits, f"chosen on its {dev} data, and tested on its {test} data"
    share = _dev_share(task, 0 if "test" in splits else _DEV_SHARE)
    if not share:
        if "dev" not in task.options:
            warn(
                f"{task.name} has only test data, so no layer is chosen, and the highest score "
                "flatters its layer. To hold out half for the choice, add @dev=0.5 to its name."
            )
        return np.full(len(splits), "test"), "all tested, with no dev data"
    if len(np.unique(groups)) < 2:
        raise LayerprobeError(
            f"{task.name} has too few different rows or groups to hold any out. Add more, or "
            "test them all with FILE@dev=0."
        )
    shares = {"dev": share, "test": 1 - share}
    splits = stratified_split(np.zeros(len(splits), np.int64), groups, shares, seed)
    return splits, f"a split made with seed {seed}"


def _dev_share(task: Task, default: float) -> float:
    value = task.options.get("dev", default)
    with suppress(ValueError):
        if 0 <= float(value) < 1:
            return float(value)
    raise LayerprobeError(
        f"{task.name}: dev is '{value}'. Give the share to hold out, such as 0.5, or 0 for none."
    )
