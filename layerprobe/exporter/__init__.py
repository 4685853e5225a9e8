"""The `export` command: an encoder, cut at a layer, written as a sentence-transformers model."""
