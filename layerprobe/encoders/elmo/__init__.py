"""The ELMo encoder (Peters et al. 2018), read from the official HDF5 and options files."""
