"""Expressing a pooling's steps as sentence-transformers modules."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from sentence_transformers.sentence_transformer import modules

from layerprobe.exporter.spec import ExportSpec
from layerprobe.pooling.steps import Transform


def step_modules(spec: ExportSpec) -> list[Any]:
    """Build a Dense module for each run of affine steps, and a Normalize module for `/l2`.

    `/dimN` is a Dense module too. The library's `truncate_dim` would act after every other module,
    and only from version 5.4 on.
    """
    parameters = iter(spec.fitted.parameters if spec.fitted else [])
    width, chain = spec.variant.pooled_widths[0], []
    for is_affine, steps in groupby(spec.variant.pooling.step_chain, lambda step: step.is_affine):
        transforms = [
            partial(step.apply, **(next(parameters) if step.fit else {})) for step in steps
        ]
        if is_affine:
            chain.append(_dense(transforms, width))
            width = chain[-1].out_features
        else:
            chain += [modules.Normalize() for _ in transforms]
    return chain


def _dense(transforms: Sequence[Transform], width: int) -> Any:
    """Build one module for these affine functions in turn, from their values on a basis."""
    values = torch.cat([torch.zeros(1, width), torch.eye(width)]).double()
    for transform in transforms:
        values = transform(values)
    weight, bias = (values[1:] - values[0]).T.float().contiguous(), values[0].float()
    return modules.Dense(width, len(bias), True, None, weight, bias)
