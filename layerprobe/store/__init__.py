"""The on-disk Zarr store of extracted layers, and the cache folder that holds such stores.

A store holds one encoder's values. It has a *part* for each corpus. A part has an *index* (its text
and tokens) and an array for each layer. An array is split into *shards*, which are files, and those
into *chunks*, which each have a checksum. A shard counts once its *record* is written.
"""
