"""The structural probes of Hewitt and Manning (2019): one linear map of the word vectors, after
which squared distances match those in the tree, or squared norms match depths."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from layerprobe.core.ragged import Ints
from layerprobe.probes.features import Features

RANK, BATCH_SENTENCES, MAX_PASSES, PATIENCE = 128, 20, 40, 4


class Tree(NamedTuple):
    """One sentence."""

    rows: Ints
    """Its words among the features."""
    gold: NDArray[Any]
    """(words, words) distances, or (words,) depths."""


class StructuralProbe:
    """For one variant."""

    def __init__(self, features: Features, variant: int, seed: int) -> None:
        self._features, self._variant, self._rng = features, variant, np.random.RandomState(seed)
        shape = (features.width, min(RANK, features.width))
        start = torch.empty(shape).uniform_(
            -0.05, 0.05, generator=torch.Generator().manual_seed(seed)
        )
        self._map = start.to(features.device).requires_grad_()

    def _outputs(self, trees: Sequence[Tree]) -> Tensor:
        """Padded, with a leading dimension for the sentences."""
        vectors = self._features.of(self._variant, np.concatenate([tree.rows for tree in trees]))
        mapped = pad_sequence(list((vectors @ self._map).split([len(t.rows) for t in trees])), True)
        if trees[0].gold.ndim == 1:
            return mapped.square().sum(2)
        mapped = mapped - mapped[:, :1]  # distances stay, and large shared offsets cancel first
        norms = mapped.square().sum(2)
        return norms[:, :, None] + norms[:, None] - 2 * mapped @ mapped.mT

    def _loss(self, trees: Sequence[Tree]) -> Tensor:
        """The sum of each sentence's mean absolute error."""
        found = self._outputs(trees)
        gold, weights = np.zeros((2, *found.shape), np.float32)
        for i, tree in enumerate(trees):
            where = (i, *map(slice, tree.gold.shape))
            gold[where], weights[where] = tree.gold, 1 / tree.gold.size
        target, weight = (torch.as_tensor(each, device=found.device) for each in (gold, weights))
        return ((found - target).abs() * weight).sum()

    @torch.enable_grad()
    def fit(self, train: Sequence[Tree], dev: Sequence[Tree]) -> None:
        """Adam. A pass that does not lower the dev loss restarts it at a tenth of the rate."""
        optimizer, rate = torch.optim.Adam([self._map], 1e-3), 1e-3
        best, lowest, failures = self._map.detach().clone(), np.inf, 0
        for _ in range(MAX_PASSES):
            for batch in _batches([train[i] for i in self._rng.permutation(len(train))]):
                optimizer.zero_grad()
                (self._loss(batch) / len(batch)).backward()
                optimizer.step()
            with torch.no_grad():
                loss = sum(float(self._loss(batch)) for batch in _batches(dev)) / len(dev)
            if loss < lowest - 1e-4:
                best, lowest = self._map.detach().clone(), loss
            elif (failures := failures + 1) == PATIENCE:
                break
            else:
                optimizer = torch.optim.Adam([self._map], rate := rate / 10)
        self._map = best

    @torch.no_grad()
    def predict(self, trees: Sequence[Tree]) -> list[NDArray[np.float32]]:
        """Shaped as each tree's `gold`."""
        return [
            found[tuple(map(slice, tree.gold.shape))]
            for batch in _batches(trees)
            for tree, found in zip(batch, self._outputs(batch).cpu().numpy(), strict=True)
        ]


def _batches(trees: Sequence[Tree]) -> list[Sequence[Tree]]:
    return [trees[i : i + BATCH_SENTENCES] for i in range(0, len(trees), BATCH_SENTENCES)]
