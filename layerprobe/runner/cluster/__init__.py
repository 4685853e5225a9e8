"""Sharing extraction and probing among Dask workers. Dask is imported only when one is used."""
