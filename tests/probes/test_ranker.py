"""The image-caption ranker skips negatives that cannot count, and trains as if it did not."""

import numpy as np
import pytest
import torch

from layerprobe.core.errors import LayerprobeError
from layerprobe.probes import ranker
from layerprobe.probes.features import Features
from tests.support.plain_ranker import plain_image_ranks, train_plain_ranker

IMAGE_OF = np.arange(400) // 5
TRAIN, DEV = np.arange(300), np.arange(300, 400)
SPACE = 160  # more than a minibatch's anchors can span
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture
def vectors(monkeypatch):
    """Captions and images."""
    monkeypatch.setattr(ranker, "_SPACE", SPACE)
    generator = torch.Generator().manual_seed(0)
    images = torch.randn(80, 200, generator=generator)
    return images[IMAGE_OF, :150] + torch.randn(400, 150, generator=generator), images


def ranker_on(captions, images, device="cpu"):
    of_captions, of_images = (
        Features(x[None]).on(torch.device(device)) for x in (captions, images)
    )
    return ranker.Ranker(of_captions, 0, of_images, IMAGE_OF, 7)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_it_ends_with_the_weights_of_the_plain_ranker(device, vectors, monkeypatch):
    monkeypatch.setattr(ranker, "_MAX_PASSES", 4)
    captions, images = vectors
    model, ever_better = ranker_on(captions, images, device), iter(range(4))
    ranks = model.fit(TRAIN, DEV, lambda ranks: next(ever_better))

    maps = train_plain_ranker(captions[TRAIN], images, IMAGE_OF, SPACE, 4, 7)
    for ours, plain in zip((model._image_map, model._caption_map), maps, strict=True):
        torch.testing.assert_close(ours.weight.cpu(), plain.weight, atol=1e-4, rtol=0)
        torch.testing.assert_close(ours.bias.cpu(), plain.bias, atol=1e-4, rtol=0)
    expected = plain_image_ranks(*maps, captions[DEV], images, IMAGE_OF[DEV])
    np.testing.assert_equal(ranks.of_images, expected)


@pytest.mark.parametrize("distinct_anchors", [1, 5, 128])
@pytest.mark.parametrize("slack", [0.3, 0, -0.1, -2])
def test_the_loss_and_its_gradient_are_those_of_all_negatives(distinct_anchors, slack, vectors):
    model = ranker_on(*vectors)
    anchors = model._caption_map.embed(np.arange(128) % distinct_anchors).detach()
    negatives = np.random.RandomState(0).randint(80, size=(128, 30))
    image_map = model._image_map
    cosines = (image_map.embed(negatives.ravel()).view(128, 30, -1) * anchors[:, None]).sum(2)
    assert (image_map.cosine_bounds(anchors, negatives) >= cosines - 1e-6).all()

    loss = image_map.hinge_loss(anchors, torch.full([128], float(slack)), negatives)
    expected = (slack + cosines).relu().sum()
    torch.testing.assert_close(loss, expected)
    gradients = [torch.autograd.grad(value, image_map.weight) for value in (loss, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_negatives_far_beyond_the_margin_are_never_embedded(vectors, monkeypatch):
    image_map = ranker_on(*vectors)._image_map
    anchors = image_map.embed(np.arange(128) % 40).detach()
    negatives = np.tile(np.arange(40, 70), (128, 1))
    negatives[3, 0] = 3  # the anchor itself

    embedded, embed = [], ranker._Projection.embed
    monkeypatch.setattr(
        ranker._Projection, "embed", lambda self, rows: embedded.extend(rows) or embed(self, rows)
    )
    loss = image_map.hinge_loss(anchors, torch.full([128], -0.8), negatives)
    assert embedded == [3]
    assert loss.item() == pytest.approx(0.2, abs=1e-5)


def test_one_minibatch_of_captions_is_too_few(vectors):
    with pytest.raises(LayerprobeError, match="128 captions are too few"):
        ranker_on(*vectors).fit(TRAIN[:128], DEV, lambda ranks: 0)
