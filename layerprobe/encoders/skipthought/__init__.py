"""The Skip-Thought encoder (Kiros et al. 2015), read from the authors' NumPy files."""
