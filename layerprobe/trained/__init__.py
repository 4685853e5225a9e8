"""Trained probes: keeping them with a run, saving and loading them, and predicting on new text."""
