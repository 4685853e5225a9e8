"""The old names of `random_init.py`, which encoders written for release 0.1 import."""

from layerprobe.encoders.random_init import RANDOM_INIT_DEFAULTS, random_init_seed

TWIN_DEFAULTS = RANDOM_INIT_DEFAULTS
twin_seed = random_init_seed
