"""Choosing a variant to ship, and writing it as a sentence-transformers model."""
