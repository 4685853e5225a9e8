"""Trains probes on plain arrays: the registry of probes, and the engines and solvers behind it."""
