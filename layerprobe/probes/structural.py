"""Trains Hewitt and Manning's (2019) structural probes of parse-tree distance and depth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.lazy import no_grad, torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.adam_trainer import AdamTrainer
from layerprobe.probes.features import Features

if TYPE_CHECKING:
    from torch import Tensor

RANK, BATCH_SENTENCES, MAX_PASSES, PATIENCE = 128, 20, 40, 4


class Tree(NamedTuple):
    """One sentence's words, with the distances or depths of its parse tree."""

    rows: Ints
    """Its words among the features."""
    gold: NDArray[Any]
    """(words, words) distances, or (words,) depths."""


class StructuralProbe:
    """Hewitt and Manning's structural probe, for one variant.

    It learns B (width, rank) so that the squared norm of B(h_i - h_j) matches tree distance, or
    that of B h_i matches depth.
    """

    def __init__(self, features: Features, variant: int, seed: int) -> None:
        self._features, self._variant, self._rng = features, variant, np.random.RandomState(seed)
        shape = (features.width, min(RANK, features.width))
        start = torch.empty(shape).uniform_(
            -0.05, 0.05, generator=torch.Generator().manual_seed(seed)
        )
        self._map = start.to(features.device).requires_grad_()

    def _outputs(self, trees: Sequence[Tree]) -> Tensor:
        """Return padded (sentences, words, words) distances, or (sentences, words) depths."""
        vectors = self._features.of(self._variant, np.concatenate([tree.rows for tree in trees]))
        mapped = torch.nn.utils.rnn.pad_sequence(
            list((vectors @ self._map).split([len(t.rows) for t in trees])), True
        )
        if trees[0].gold.ndim == 1:
            return mapped.square().sum(2)
        mapped = mapped - mapped[:, :1]  # distances stay, and large shared offsets cancel first
        norms = mapped.square().sum(2)
        return norms[:, :, None] + norms[:, None] - 2 * mapped @ mapped.mT

    def _loss(self, trees: Sequence[Tree]) -> Tensor:
        """Return the sum of each sentence's mean absolute error."""
        found = self._outputs(trees)
        gold, weights = np.zeros((2, *found.shape), np.float32)
        for i, tree in enumerate(trees):
            where = (i, *map(slice, tree.gold.shape))
            gold[where], weights[where] = tree.gold, 1 / tree.gold.size
        target, weight = (torch.as_tensor(array, device=found.device) for array in (gold, weights))
        return ((found - target).abs() * weight).sum()

    def fit(self, train: Sequence[Tree], dev: Sequence[Tree]) -> None:
        """Train with Adam. A pass that does not lower the dev loss divides the rate by ten."""

        def batch_loss(order: Ints, start: int) -> Tensor:
            batch = [train[i] for i in order[start : start + BATCH_SENTENCES]]
            return self._loss(batch) / len(batch)

        trainer = AdamTrainer([self._map], self._rng, self._features.checkpoints, self._variant)
        while trainer.passes < MAX_PASSES and trainer.failures < PATIENCE:
            trainer.train_pass(len(train), BATCH_SENTENCES, batch_loss)
            with torch.no_grad():
                loss = sum(float(self._loss(batch)) for batch in _batches(dev)) / len(dev)
            if -loss > trainer.score + 1e-4:
                trainer.keep(-loss)
            else:
                trainer.failures += 1
                trainer.restart(trainer.rate / 10)
        (self._map,) = trainer.best

    @no_grad()
    def predict(self, trees: Sequence[Tree]) -> list[NDArray[np.float32]]:
        """Return each tree's predicted distances or depths, in the shape of its `gold`."""
        return [
            found[tuple(map(slice, tree.gold.shape))]
            for batch in _batches(trees)
            for tree, found in zip(batch, self._outputs(batch).cpu().numpy(), strict=True)
        ]


def _batches(trees: Sequence[Tree]) -> list[Sequence[Tree]]:
    return [trees[i : i + BATCH_SENTENCES] for i in range(0, len(trees), BATCH_SENTENCES)]
