"""The InferSent encoder (Conneau et al. 2017), read from the authors' state dicts."""
