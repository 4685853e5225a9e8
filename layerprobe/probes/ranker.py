"""Trains SentEval's image-caption ranker: two affine maps into one space, under a margin loss."""

from __future__ import annotations

import math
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
_ROWS_AT_ONCE = 512  # negatives to bound at a time, so that their vectors stay in the cache
_ROUNDING = 1e-4  # far more than float32 can add to a cosine
IMAGES_PER_BLOCK = 1000


class Ranks(NamedTuple):
    """The ranks of the right answers, from 0, each within its block of images."""

    of_captions: Ints
    """For each image, its best caption's rank among the block's captions."""
    of_images: Ints
    """For each caption, its image's rank."""


class _Projection(NamedTuple):
    """The affine map from one variant's vectors into the space that images and captions share."""

    features: Features
    variant: int
    weight: Tensor
    bias: Tensor

    def embed(self, rows: Ints) -> Tensor:
        """Return the (rows, space) unit vectors of these rows."""
        vectors = self.features.of(self.variant, rows)
        return torch.nn.functional.normalize(
            torch.nn.functional.linear(vectors, self.weight, self.bias)
        )

    @no_grad()
    def cosine_bounds(self, anchors: Tensor, negatives: Ints) -> Tensor:
        """Return an upper bound on the cosine of each anchor with each of its negatives.

        `anchors` is (batch, space) unit vectors. `negatives` and the result are (batch, count).

        A negative is projected only onto the span of the anchors, which has an eighth of the
        dimensions. That keeps its dot product with each anchor, and cannot make it longer.
        """
        basis, anchors_in_span = torch.linalg.qr(anchors.T)
        weight, bias = basis.T @ self.weight, basis.T @ self.bias
        blocks = np.split(negatives.ravel(), range(_ROWS_AT_ONCE, negatives.size, _ROWS_AT_ONCE))
        in_span = torch.cat(
            [
                torch.nn.functional.linear(self.features.of(self.variant, b), weight, bias)
                for b in blocks
            ]
        )
        directions = torch.nn.functional.normalize(in_span).view(*negatives.shape, -1)
        cosines: Tensor = (directions * anchors_in_span.T[:, None]).sum(2)
        return cosines.relu()  # a negative cosine is nearer to 0 in the whole space

    def hinge_loss(self, anchors: Tensor, slack: Tensor, negatives: Ints) -> Tensor:
        """Return the sum of max(0, slack + cosine) over the anchors and their negatives.

        `slack` is (batch,). The other shapes are as for `cosine_bounds`.

        Most negatives are soon beyond the margin, and add nothing to the loss or its gradient. On
        a CPU, those that `cosine_bounds` shows to be so are never embedded.
        """
        may_count = np.ones(negatives.shape, bool)
        if anchors.device.type == "cpu":
            bounds = slack.detach()[:, None] + self.cosine_bounds(anchors, negatives)
            may_count = ~(bounds < -_ROUNDING).numpy()
        distinct, columns = np.unique(negatives[may_count], return_inverse=True)
        row, column = torch.as_tensor(np.stack([may_count.nonzero()[0], columns])).to(slack.device)
        cosines = anchors @ self.embed(distinct).T
        return (slack[row] + cosines[row, column]).relu().sum()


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
        trainer = AdamTrainer(
            self._parameters, self._rng, self._captions.checkpoints, self._variant
        )
        while trainer.passes < _MAX_PASSES and trainer.failures <= _TENACITY:
            trainer.train_pass(len(train), _BATCH, partial(self.loss, train))
            if (score := dev_score(self.ranks(dev))) > trainer.score:
                trainer.keep(score)
            else:
                trainer.failures += 1
        self._parameters = trainer.best
        return self.ranks(dev)

    @property
    def _image_map(self) -> _Projection:
        return _Projection(self._images, 0, *self._parameters[:2])

    @property
    def _caption_map(self) -> _Projection:
        return _Projection(self._captions, self._variant, *self._parameters[2:])

    def loss(self, train: Ints, order: Ints, start: int) -> Tensor:
        """Draw negatives, and return the loss of the minibatch at `start` of `train[order]`."""
        if len(train) <= _BATCH:
            raise LayerprobeError(
                f"{len(train)} captions are too few: negatives come from outside a minibatch of "
                f"{_BATCH}. Use more data, or a larger --limit."
            )
        rows = train[order[start : start + _BATCH]]

        def negatives() -> Ints:
            positions = self._rng.randint(len(order) - len(rows), size=(len(rows), _NEGATIVES))
            return train[order[positions + len(rows) * (positions >= start)]]

        other_images, other_captions = self._image_of[negatives()], negatives()
        images = self._image_map.embed(self._image_of[rows])
        captions = self._caption_map.embed(rows)
        slack = _MARGIN - (images * captions).sum(1)
        caption_loss = self._caption_map.hinge_loss(images, slack, other_captions)
        return caption_loss + self._image_map.hinge_loss(captions, slack, other_images)

    @no_grad()
    def ranks(self, rows: Ints) -> Ranks:
        """Rank the captions `rows` and their images against each other."""
        of_captions, of_images = [], []
        images, position = np.unique(self._image_of[rows], return_inverse=True)
        for first in range(0, len(images), IMAGES_PER_BLOCK):
            block = images[first : first + IMAGES_PER_BLOCK]
            inside = (position >= first) & (position < first + len(block))
            scores = self._image_map.embed(block) @ self._caption_map.embed(rows[inside]).T
            table, image_of = scores.cpu().numpy(), position[inside] - first
            right_scores = table[image_of, np.arange(len(image_of))].reshape(len(block), -1)
            of_captions.append(
                _rank(table, right_scores.argmax(1) + right_scores.shape[1] * np.arange(len(block)))
            )
            of_images.append(_rank(table.T, image_of))
        return Ranks(np.concatenate(of_captions), np.concatenate(of_images))


def step_range(captions: int) -> tuple[int, int]:
    """Return the fewest and the most steps that training on so many captions can take."""
    steps = math.ceil(captions / _BATCH)
    fewest_passes = _TENACITY + 2  # the first sets a best, and then each may fail to beat it
    return steps * min(fewest_passes, _MAX_PASSES), steps * _MAX_PASSES


def _rank(scores: NDArray[np.float32], right: Ints) -> Ints:
    """Return the rank of column `right[i]` in each row i of `scores`.

    Ties go by position, so constant scores rank at chance.
    """
    right_scores = np.take_along_axis(scores, right[:, None], 1)
    earlier = np.arange(scores.shape[1]) < right[:, None]
    return np.asarray(
        np.count_nonzero((scores > right_scores) | ((scores == right_scores) & earlier), axis=1)
    )
