"""Writes and reads the run folder: cells, predictions, results.csv and run.json."""
