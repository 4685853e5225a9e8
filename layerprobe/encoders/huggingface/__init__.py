"""The encoder for Hugging Face models, whose layers are found by tracing one forward pass."""
