"""The on-disk Zarr store of extracted layers, and the cache folder that holds such stores."""
