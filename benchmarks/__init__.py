"""A regular package, so that the `benchmarks` that fairscale installs does not hide it."""
