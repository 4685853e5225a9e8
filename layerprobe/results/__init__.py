"""The run folder: cells, predictions, results.csv and run.json."""
