"""SentEval's image-caption ranker: two affine maps into one space, under a margin loss."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints
from layerprobe.probes.adam_trainer import AdamTrainer
from layerprobe.probes.features import Features
from layerprobe.probes.training import draw_linear

_SPACE, _MARGIN, _NEGATIVES, _BATCH = 1000, 0.2, 30, 128
_MAX_PASSES, _TENACITY, IMAGES_PER_BLOCK = 21, 3, 1000


class Ranks(NamedTuple):
    """From 0, within each block of 1,000 images."""

    of_captions: list[Ints]
    """For each image, its best caption's rank among the block's captions."""
    of_images: list[Ints]
    """For each caption, its image's rank."""

    def metrics(self) -> dict[str, float]:
        """Recalls in percent and median ranks, each averaged over the blocks."""
        found = {}
        for name, blocks in (("i2t", self.of_captions), ("t2i", self.of_images)):
            for k in (1, 5, 10):
                found[f"{name}_r{k}"] = float(np.mean([100 * np.mean(each < k) for each in blocks]))
            found[f"{name}_medr"] = float(
                np.mean([np.floor(np.median(each)) + 1 for each in blocks])
            )
        return found

    def recall_sum(self) -> float:
        """The stopping criterion, from 0 to 600."""
        return sum(value for name, value in self.metrics().items() if not name.endswith("medr"))


class Ranker:
    """Caption `i` of `captions`' variant belongs to image `owners[i]`; an image's are adjacent."""

    def __init__(self, captions: Features, variant: int, images: Features, owners: Ints, seed: int):
        self._captions, self._variant, self._images, self._owners = (
            captions,
            variant,
            images,
            owners,
        )
        self._rng, generator = np.random.RandomState(seed), torch.Generator().manual_seed(seed)
        drawn = [
            each
            for side in (images, captions)
            for each in draw_linear(side.width, _SPACE, generator)
        ]
        self._parameters = [each.to(captions.device).requires_grad_() for each in drawn]

    def fit(self, train: Ints, dev: Ints) -> Ranks:
        """Train, keep the pass that is best on dev, and return its dev ranks."""
        if len(train) <= _BATCH:
            raise LayerprobeError(
                f"{len(train)} captions are too few: negatives come from outside a minibatch of "
                f"{_BATCH}. Use more data, or a larger --limit."
            )
        descent = AdamTrainer(
            self._parameters, self._rng, self._captions.checkpoints, self._variant
        )
        while descent.passes < _MAX_PASSES and descent.failures <= _TENACITY:
            descent.train_pass(len(train), _BATCH, partial(self._loss, train))
            if (score := self.ranks(dev).recall_sum()) > descent.score:
                descent.keep(score)
            else:
                descent.failures += 1
        self._parameters = descent.best
        return self.ranks(dev)

    def _embed_images(self, images: Ints) -> Tensor:
        return functional.normalize(
            functional.linear(self._images.of(0, images), *self._parameters[:2])
        )

    def _embed_captions(self, rows: Ints) -> Tensor:
        vectors = self._captions.of(self._variant, rows)
        return functional.normalize(functional.linear(vectors, *self._parameters[2:]))

    def _loss(self, train: Ints, order: Ints, start: int) -> Tensor:
        rows = train[order[start : start + _BATCH]]

        def negatives() -> Ints:
            places = self._rng.randint(len(order) - len(rows), size=(len(rows), _NEGATIVES))
            return train[order[places + len(rows) * (places >= start)]]

        other_images, other_captions = self._owners[negatives()], negatives()
        images, captions = self._embed_images(self._owners[rows]), self._embed_captions(rows)
        slack = _MARGIN - (images * captions).sum(1, keepdim=True)
        losses = []
        for anchors, others, embed in (
            (images, other_captions, self._embed_captions),
            (captions, other_images, self._embed_images),
        ):
            distinct, places = np.unique(others, return_inverse=True)  # each is projected once
            index = torch.as_tensor(places.reshape(others.shape), device=anchors.device)
            losses.append((slack + (anchors @ embed(distinct).T).gather(1, index)).relu().sum())
        return losses[0] + losses[1]

    @torch.no_grad()
    def ranks(self, rows: Ints) -> Ranks:
        """Rank the captions `rows` and their images against each other."""
        found = Ranks([], [])
        images, place = np.unique(self._owners[rows], return_inverse=True)
        for first in range(0, len(images), IMAGES_PER_BLOCK):
            block = images[first : first + IMAGES_PER_BLOCK]
            inside = (place >= first) & (place < first + len(block))
            scores = self._embed_images(block) @ self._embed_captions(rows[inside]).T
            table, owner = scores.cpu().numpy(), place[inside] - first
            own = table[owner, np.arange(len(owner))].reshape(len(block), -1)
            found.of_captions.append(
                _rank(table, own.argmax(1) + own.shape[1] * np.arange(len(block)))
            )
            found.of_images.append(_rank(table.T, owner))
        return found


def _rank(scores: NDArray[np.float32], right: Ints) -> Ints:
    """The rank of column `right[i]` in row i. Ties go by position, so constants score chance."""
    own = np.take_along_axis(scores, right[:, None], 1)
    earlier = np.arange(scores.shape[1]) < right[:, None]
    return np.asarray(np.count_nonzero((scores > own) | ((scores == own) & earlier), axis=1))
