"""Holds what is known of an mteb task once its data is loaded."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class MtebData:
    """A loaded mteb task. Its `Examples` are the distinct texts that mteb asks for."""

    source: Any
    """mteb's task object, with its data."""
    prompts: list[str]
    """For each text: '', 'query' or 'document', in that order."""
    dev_splits: tuple[str, ...]
    """Those of its evaluation splits that choose a variant. The others are its test splits."""
    metrics: tuple[str, ...]
    """The scores that are kept, the task's main one first. For all, more is better."""
    resampled_metrics: frozenset[str]
    """Those for which mteb gives each example's result, so that they can have an interval."""
    identity: dict[str, Any]
    """All that decides its scores apart from the texts and their vectors."""

    def note(self, metric: str) -> str:
        """Return a clause on what a score in this main metric lacks, or an empty string."""
        clauses = []
        if metric not in self.resampled_metrics:
            clauses.append(f"mteb gives no per-example results for {metric}, so it has no interval")
        if not self.dev_splits:
            clauses.append("mteb scores no dev split of this task, so no variant is chosen")
        return "; ".join(clauses)
