"""ELMo (Peters et al. 2018), from the official HDF5 and options files."""
