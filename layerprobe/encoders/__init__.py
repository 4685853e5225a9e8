"""Text encoders, one module per family, behind the protocol in `base`."""
