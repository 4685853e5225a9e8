"""InferSent (Conneau et al. 2017)."""
