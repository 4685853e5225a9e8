"""Turning token vectors into sentence vectors, and combining layers, as pure array code."""
