"""Downloading, preprocessing and verifying SentEval's data files."""

from layerprobe.datasets.fetch.checksums import is_official
from layerprobe.datasets.fetch.install import download_task

__all__ = ["download_task", "is_official"]
