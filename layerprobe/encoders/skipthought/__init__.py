"""Skip-Thought (Kiros et al. 2015)."""
