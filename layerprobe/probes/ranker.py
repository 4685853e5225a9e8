"""Trains SentEval's image-caption ranker: two affine maps into one space, under a margin loss."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.lazy import no_grad, torch
from layerprobe.core.ragged import Ints
from layerprobe.probes.adam_trainer import AdamTrainer
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import draw_linear

if TYPE_CHECKING:
    from torch import Tensor

_SPACE = 1000  # dimensions
_MARGIN = 0.2
_NEGATIVES = 30  # for each caption, and for each image
_BATCH = 128
_MAX_PASSES = 21
_TENACITY = 3
IMAGES_PER_BLOCK = 1000


class Ranks(NamedTuple):
    """The ranks of the right answers, from 0, each within its block of images."""

    of_captions: Ints
    """For each image, its best caption's rank among the block's captions."""
    of_images: Ints
    """For each caption, its image's rank."""


class Ranker:
    """SentEval's model for ranking images and captions against each other.

    Args:
        captions: The captions' vectors.
        variant: The variant of `captions` to train on.
        images: The images' vectors, as one variant.
        image_of: (captions,) each caption's image. An image's captions are adjacent.
        seed: Fixes the initial weights, the minibatches and the negatives.
    """

    def __init__(
        self, captions: Features, variant: int, images: Features, image_of: Ints, seed: int
    ) -> None:
        self._captions = captions
        self._variant = variant
        self._images = images
        self._image_of = image_of
        self._rng = np.random.RandomState(seed)
        generator = torch.Generator().manual_seed(seed)
        drawn = draw_linear(images.width, _SPACE, generator)
        drawn += draw_linear(captions.width, _SPACE, generator)
        self._parameters = [tensor.to(captions.device).requires_grad_() for tensor in drawn]

    def fit(self, train: Ints, dev: Ints, dev_score: Callable[[Ranks], float]) -> Ranks:
        """Train, keep the pass with the highest `dev_score`, and return its dev ranks."""
        if len(train) <= _BATCH:
            raise LayerprobeError(
                f"{len(train)} captions are too few: negatives come from outside a minibatch of "
                f"{_BATCH}. Use more data, or a larger --limit."
            )
        trainer = AdamTrainer(
            self._parameters, self._rng, self._captions.checkpoints, self._variant
        )
        while trainer.passes < _MAX_PASSES and trainer.failures <= _TENACITY:
            trainer.train_pass(len(train), _BATCH, partial(self._loss, train))
            if (score := dev_score(self.ranks(dev))) > trainer.score:
                trainer.keep(score)
            else:
                trainer.failures += 1
        self._parameters = trainer.best
        return self.ranks(dev)

    def _embed_images(self, images: Ints) -> Tensor:
        return torch.nn.functional.normalize(
            torch.nn.functional.linear(self._images.of(0, images), *self._parameters[:2])
        )

    def _embed_captions(self, rows: Ints) -> Tensor:
        vectors = self._captions.of(self._variant, rows)
        return torch.nn.functional.normalize(
            torch.nn.functional.linear(vectors, *self._parameters[2:])
        )

    def _loss(self, train: Ints, order: Ints, start: int) -> Tensor:
        rows = train[order[start : start + _BATCH]]

        def negatives() -> Ints:
            positions = self._rng.randint(len(order) - len(rows), size=(len(rows), _NEGATIVES))
            return train[order[positions + len(rows) * (positions >= start)]]

        other_images, other_captions = self._image_of[negatives()], negatives()
        images, captions = self._embed_images(self._image_of[rows]), self._embed_captions(rows)
        slack = _MARGIN - (images * captions).sum(1, keepdim=True)
        losses = []
        for anchors, others, embed in (
            (images, other_captions, self._embed_captions),
            (captions, other_images, self._embed_images),
        ):
            distinct, positions = np.unique(others, return_inverse=True)  # each is projected once
            index = torch.as_tensor(positions.reshape(others.shape), device=anchors.device)
            losses.append((slack + (anchors @ embed(distinct).T).gather(1, index)).relu().sum())
        return losses[0] + losses[1]

    @no_grad()
    def ranks(self, rows: Ints) -> Ranks:
        """Rank the captions `rows` and their images against each other."""
        of_captions, of_images = [], []
        images, position = np.unique(self._image_of[rows], return_inverse=True)
        for first in range(0, len(images), IMAGES_PER_BLOCK):
            block = images[first : first + IMAGES_PER_BLOCK]
            inside = (position >= first) & (position < first + len(block))
            scores = self._embed_images(block) @ self._embed_captions(rows[inside]).T
            table, image_of = scores.cpu().numpy(), position[inside] - first
            right_scores = table[image_of, np.arange(len(image_of))].reshape(len(block), -1)
            of_captions.append(
                _rank(table, right_scores.argmax(1) + right_scores.shape[1] * np.arange(len(block)))
            )
            of_images.append(_rank(table.T, image_of))
        return Ranks(np.concatenate(of_captions), np.concatenate(of_images))


def _rank(scores: NDArray[np.float32], right: Ints) -> Ints:
    """Return the rank of column `right[i]` in each row i of `scores`.

    Ties go by position, so constant scores rank at chance.
    """
    right_scores = np.take_along_axis(scores, right[:, None], 1)
    earlier = np.arange(scores.shape[1]) < right[:, None]
    return np.asarray(
        np.count_nonzero((scores > right_scores) | ((scores == right_scores) & earlier), axis=1)
    )
