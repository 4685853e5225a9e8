"""The Zarr store: its arrays, and the records that say which of them are whole."""
