"""Reproduces published results: whole papers, and the known values of official weights."""
