"""The starter suite: five synthetic English probing tasks that need no download.

Each generator returns the same 3,900 ``(split, label, sentence)`` rows on every call. The tasks
follow SentEval's definitions, but the text comes from a small grammar, so scores are not
comparable with published ones.
"""

# Imports here are relative, so that the generators also run without the rest of the package.
from .tasks import GENERATORS

__all__ = ["GENERATORS"]
