"""Getting SentEval's data: download, preprocess, verify."""

from layerprobe.datasets.fetch.checksums import is_official

__all__ = ["is_official"]
