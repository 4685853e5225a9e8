"""Encoders built on static word vectors, and the readers of their files."""
