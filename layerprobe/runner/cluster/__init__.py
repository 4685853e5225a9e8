"""Runs extraction and probing on Dask workers. It is imported only when workers are asked for."""
