"""The encoder for any torch module, passed from Python or supplied by a plugin."""
