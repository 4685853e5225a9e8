"""The old name of `LayerSpec`, which encoders written for release 0.1 import."""

from layerprobe.core.layer_spec import LayerSpec

Anatomy = LayerSpec
