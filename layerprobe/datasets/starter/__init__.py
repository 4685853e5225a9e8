"""The synthetic English probing tasks, which need no download: the groups `starter` and `demo`.

Each generator returns the same ``(split, label, sentence)`` rows on every call. The text comes from
a small grammar, so scores are not comparable with published ones, even where a task follows
SentEval's definition.
"""

# Imports here are relative, so that the generators also run without the rest of the package.
from .demo import DEMO_GENERATORS
from .tasks import STARTER_GENERATORS

GENERATORS = STARTER_GENERATORS | DEMO_GENERATORS

__all__ = ["GENERATORS"]
