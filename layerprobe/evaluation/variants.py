"""Scoring variants, with whatever they fit fitted on training data only."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.core.scratch import allocate_vectors
from layerprobe.datasets.examples import Examples
from layerprobe.evaluation.classification import evaluate_nested_refitting
from layerprobe.evaluation.outcome import Outcome
from layerprobe.evaluation.protocols import Protocol
from layerprobe.evaluation.schemes import SCHEMES, features_of
from layerprobe.evaluation.similarity import evaluate_regression_folds
from layerprobe.pooling.variants import Variant
from layerprobe.probes.checkpoints import Checkpoints
from layerprobe.probes.features import Features

_WITHOUT_PROBE = ("cosine", "sts", "retrieval", "distance", "depth")
_IN_FOLDS = {"nested": evaluate_nested_refitting, "regression-folds": evaluate_regression_folds}


def kind_of(variant: Variant) -> tuple[int, int, int, bool]:
    """Variants can be scored together if this is the same for them all."""
    return variant.raw_width, variant.width, variant.mixed, variant.fitted


def check_protocol(variants: Sequence[Variant], protocol: Protocol) -> None:
    """A mix needs a probe that trains by gradient steps."""
    for variant in variants:
        if variant.mixed and protocol.probe != "torch":
            raise LayerprobeError(
                f"Protocol {protocol.name} cannot train the weights of {variant.choice.label}. "
                "Use --protocol senteval-fast, or avg: instead of mix:."
            )


def evaluate_variants(
    raw: NDArray[np.float32],
    variants: Sequence[Variant],
    examples: Examples,
    protocol: Protocol,
    seed: int,
    device: torch.device,
    scratch: Path,
    checkpoints: Checkpoints,
    siblings: int,
) -> Iterator[Outcome]:
    """`raw` is (variants, sentences, raw_width), for variants of one kind. See `Features`."""
    scheme, notes = examples.task.scheme, []
    if variants[0].mixed and scheme in _WITHOUT_PROBE:
        notes.append("this task has no probe that trains the mix, so the layers are averaged")
    training = np.flatnonzero(examples.splits == "train")
    if variants[0].fitted and scheme not in _IN_FOLDS and not len(training):
        notes.append("with no training text, the pooling is fitted on the scored sentences")
        training = np.arange(len(examples.splits))

    def features(training: Ints) -> Features:
        vectors, mixed = raw, variants[0].mixed
        if variants[0].fitted:
            sentences = (examples.sides * training[:, None] + np.arange(examples.sides)).ravel()
            vectors = allocate_vectors((*raw.shape[:2], variants[0].width), scratch)
            for variant, source, target in zip(variants, raw, vectors, strict=True):
                variant.finish(source, sentences, target)
        if mixed and scheme in _WITHOUT_PROBE:
            layers = vectors.reshape(*vectors.shape[:2], mixed, -1)
            vectors, mixed = allocate_vectors(layers[:, :, 0].shape, scratch), 0
            layers.mean(2, out=vectors)
        checked = features_of(vectors, examples, device, mixed)
        return replace(checked, checkpoints=checkpoints, siblings=siblings)

    if scheme in _IN_FOLDS and (variants[0].fitted or scheme not in SCHEMES):
        outcomes = _IN_FOLDS[scheme](features, examples, protocol, seed)
    else:
        outcomes = SCHEMES[scheme](features(training), examples, protocol, seed)
    for outcome in outcomes:
        metrics, layers = dict(outcome.metrics), variants[outcome.variant].choice.layers
        if outcome.mix is not None:
            names = [*(f"mix_weight:{layer}" for layer in layers), "mix_gamma"]
            for name, value in zip(names, outcome.mix.tolist(), strict=True):
                metrics[name] = metrics.get(name, 0) + value  # a layer may be named twice
        yield replace(outcome, metrics=metrics, notes=outcome.notes + notes)
