"""A run, as users load it."""

from layerprobe.results.reading import Run


class Results(Run):
    """A sweep's scores. `table` is results.csv and `info` is run.json. Print it for a summary."""
