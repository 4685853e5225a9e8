"""Poolings and layer combinations, as pure array code."""
