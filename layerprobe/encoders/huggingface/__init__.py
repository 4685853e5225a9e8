"""Hugging Face models, whose layers are found by watching one forward pass."""
