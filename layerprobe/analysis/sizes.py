"""Works out how large a variant's vectors are from its labels, without an encoder or a store."""

import re

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.pooling.parsing import PoolingOptions
from layerprobe.pooling.variants import parse_variants

_BYTES_PER_VALUE = 4


def bytes_per_vector(layers: str, pooling: str, layer_spec: LayerSpec) -> int | None:
    """Return the size in float32 of one vector of the variant that has these labels in results.

    It is None if that cannot be known, as for the pooling of a plugin that is not installed.
    """
    # SIF is as wide as the mean, and parsing it would download word counts.
    pooling = re.sub(r"(?<![^+])sif(?![^+/])", "mean", pooling)
    try:
        variant, *others = parse_variants(layers, pooling, layer_spec, PoolingOptions())
    except LayerprobeError:
        return None
    if others or not variant.width:
        return None
    return _BYTES_PER_VALUE * variant.width // (variant.mixed or 1)
