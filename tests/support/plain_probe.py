"""SentEval's classifier the obvious way: one probe at a time, with autograd and torch.optim."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from layerprobe.core.ragged import Ints
from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, FittedProbe, Objective, Training
from layerprobe.probes.lockstep import train_probes


class Split(NamedTuple):
    """Rows to train on, and rows to stop on. With none of those, 5% are held out."""

    train: Ints
    dev: Ints


def plain_fit(
    features: Tensor,
    labels: Tensor,
    classes: int,
    split: Split,
    penalty: float,
    training: Training,
    seed: int,
) -> tuple[int, nn.Module]:
    """The most correct dev rows, and the model that got them. `features` is (rows, width)."""
    np.random.seed(seed)
    torch.manual_seed(seed)
    if not len(split.dev):
        held, rest = np.split(np.random.permutation(split.train), [len(split.train) // 20])
        split = Split(rest, held)
    width, hidden = features.shape[1], training.hidden
    model: nn.Module = (
        nn.Sequential(nn.Linear(width, hidden), nn.Sigmoid(), nn.Linear(hidden, classes))
        if hidden
        else nn.Linear(width, classes)
    ).to(features.device)
    kind = torch.optim.Adam if training.optimizer == "adam" else torch.optim.RMSprop
    optimizer = kind(model.parameters(), weight_decay=penalty)
    loss = nn.CrossEntropyLoss(reduction=training.loss)
    train, dev = (torch.as_tensor(rows, device=features.device) for rows in split)
    x, y = features[train], labels[train]
    best, best_model, failures, passes = -1, model, 0, 0
    while failures <= training.tenacity and passes <= training.max_epoch:
        for _ in range(training.epoch_size):
            order = torch.as_tensor(np.random.permutation(len(x)), device=x.device)
            for batch in order.split(training.batch_size):
                optimizer.zero_grad()
                loss(model(x[batch]), y[batch]).backward()
                optimizer.step()
            passes += 1
        with torch.no_grad():
            correct = int((model(features[dev]).argmax(1) == labels[dev]).sum())
        if correct > best:
            best, best_model = correct, copy.deepcopy(model)
        else:
            failures += 1
    return best, best_model


def noisy_classes(
    variants: int, rows: int, width: int, classes: int, device: str = "cpu"
) -> tuple[Tensor, Tensor, Split]:
    """Features (variants, rows, width) that hold more of the label in each later variant."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(rows) % classes
    centres = torch.randn(variants, classes, width, generator=generator) / width**0.5
    strength = torch.linspace(0.5, 1.5, variants)[:, None, None] * np.log2(classes) ** 0.5
    features = torch.randn(variants, rows, width, generator=generator)
    features = (features + strength * centres[:, labels]) * 0.3
    order, dev = np.random.RandomState(0).permutation(rows), rows // 6
    return features.to(device), labels.to(device), Split(order[dev:], order[:dev])


def fast_fits(
    features: Tensor,
    labels: Tensor,
    classes: int,
    split: Split,
    penalties: Sequence[float],
    training: Training,
    seed: int,
) -> list[FittedProbe]:
    """The real engine on the same terms, variant by variant and penalty by penalty."""
    specs = [FitSpec(variant, *split, tuple(penalties)) for variant in range(len(features))]
    objective = Objective(labels.cpu().numpy(), classes)
    probes = train_probes(Features(features, "", features.device), objective, specs, training, seed)
    return sorted(probes, key=lambda probe: probe[:2])
