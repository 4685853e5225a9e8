"""Scores vectors on tasks: the task kinds with their evaluators, the protocols and the controls."""
