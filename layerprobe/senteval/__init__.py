"""Provides SentEval's API. In an existing script, write `from layerprobe import senteval`."""

from layerprobe.senteval import engine, utils
from layerprobe.senteval.engine import SE

__all__ = ["SE", "engine", "utils"]
