"""Recommends the best variant of a run, and the cheapest one that is as good."""
