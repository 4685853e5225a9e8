"""Turning a variant that pools whole texts into one that pools their spans."""

from dataclasses import replace

from layerprobe.pooling.pooler import Pooler
from layerprobe.pooling.token_steps import SPAN_STEP
from layerprobe.pooling.variants import Variant


def over_spans(variant: Variant) -> Variant:
    """Return the variant with the step /span. A layer without token vectors stays as it is."""

    def with_step(pooler: Pooler) -> Pooler:
        return replace(pooler, token_steps=tuple(dict.fromkeys([SPAN_STEP, *pooler.token_steps])))

    by_layer = tuple(
        tuple(
            pooled._replace(pooler=pooled.pooler and with_step(pooled.pooler)) for pooled in layer
        )
        for layer in variant.by_layer
    )
    pooling = replace(variant.pooling, poolers=tuple(map(with_step, variant.pooling.poolers)))
    return replace(variant, pooling=pooling, by_layer=by_layer)
