"""The Universal Sentence Encoder (Cer et al. 2018), whose published graphs TensorFlow runs."""
