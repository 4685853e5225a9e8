"""SentEval's image-caption ranker, written plainly: every negative is projected, with gradients."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from layerprobe.core.ragged import Ints


def train_plain_ranker(
    captions: Tensor, images: Tensor, image_of: Ints, space: int, passes: int, seed: int
) -> tuple[nn.Linear, nn.Linear]:
    """Train on all (captions, width) `captions`. Return the image map and the caption map."""
    rng = np.random.RandomState(seed)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        image_map = nn.Linear(images.shape[1], space).to(images)
        caption_map = nn.Linear(captions.shape[1], space).to(captions)
    optimizer = torch.optim.Adam([*image_map.parameters(), *caption_map.parameters()])
    for _ in range(passes):
        order = rng.permutation(len(captions))
        for start in range(0, len(order), 128):
            rows = order[start : start + 128]
            outside = np.concatenate([order[:start], order[start + 128 :]])
            other_images = image_of[rng.choice(outside, (len(rows), 30))]
            other_captions = rng.choice(outside, (len(rows), 30))

            image = normalize(image_map(images[image_of[rows]]), dim=-1)[:, None]
            caption = normalize(caption_map(captions[rows]), dim=-1)[:, None]
            wrong_images = normalize(image_map(images[torch.as_tensor(other_images)]), dim=-1)
            wrong_captions = normalize(
                caption_map(captions[torch.as_tensor(other_captions)]), dim=-1
            )
            slack = 0.2 - (image * caption).sum(-1)
            loss = (slack + (image * wrong_captions).sum(-1)).relu().sum()
            loss = loss + (slack + (caption * wrong_images).sum(-1)).relu().sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return image_map, caption_map


@torch.no_grad()
def plain_image_ranks(
    image_map: nn.Linear, caption_map: nn.Linear, captions: Tensor, images: Tensor, image_of: Ints
) -> Ints:
    """Return the rank from 0 of each caption's image, among the images of these captions."""
    shown, right = np.unique(image_of, return_inverse=True)
    scores = normalize(caption_map(captions)) @ normalize(image_map(images[shown])).T
    ranks: Ints = (scores > scores[np.arange(len(right)), right, None]).sum(1).cpu().numpy()
    return ranks
