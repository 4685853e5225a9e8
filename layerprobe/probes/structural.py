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
from layerprobe.probes.adam_trainer import AdamTrainer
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

    def fit(self, train: Sequence[Tree], dev: Sequence[Tree]) -> None:
        """Adam. A pass that does not lower the dev loss restarts it at a tenth of the rate."""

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
