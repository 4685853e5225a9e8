"""The Universal Sentence Encoder (Cer et al. 2018): its own graphs, run by TensorFlow."""
