"""The estimate of a job's disk, memory and time, for `--dry-run` and the checks before a run."""
