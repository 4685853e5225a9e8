"""The `recommend` command: which variant of a run is best, and which is the cheapest as good."""
