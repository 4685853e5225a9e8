"""Draws conclusions from predictions: intervals, paired tests, and the choice of a layer."""
