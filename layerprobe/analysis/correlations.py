"""Correlates the scores on probing tasks with the scores on downstream tasks."""

from collections.abc import Sequence

import pandas as pd

from layerprobe.analysis.cells import ScoredCell

_FEWEST_VARIANTS = 3


def task_correlations(cells: Sequence[ScoredCell]) -> pd.DataFrame | None:
    """Return Spearman's rho over the variants, as a (probing tasks, downstream tasks) table.

    There are no p-values, as an encoder's layers are not independent. The result is None if no
    correlation is defined.
    """
    scores: dict[str, dict[tuple[str, str, str], float]] = {}
    probing = {}
    for cell in cells:
        if cell.transfer:  # its probe is counted with its source
            continue
        variant = cell.encoder, cell.layers, cell.pooling
        scores.setdefault(cell.task, {})[variant] = cell.test.value
        probing[cell.task] = cell.run.info["tasks"][cell.task]["probing"]
    probing_tasks = [task for task in scores if probing[task]]
    downstream_tasks = [task for task in scores if not probing[task]]
    all_pairs = pd.DataFrame(scores).corr("spearman", _FEWEST_VARIANTS)
    table = all_pairs.loc[probing_tasks, downstream_tasks]
    return table if table.notna().any(axis=None) else None
