import numpy as np
import pytest
import torch
from torch import nn

from layerprobe.probes.features import Features
from layerprobe.probes.fit_types import FitSpec, Objective, Training
from layerprobe.probes.lockstep import train_probes

LAYERS, WIDTH, ROWS, PENALTIES = 3, 5, 150, (1e-5, 1e-2)
PAIRS = {
    "": lambda x: x[:, 0],
    "symmetric": lambda x: torch.cat([(x[:, 0] - x[:, 1]).abs(), x[:, 0] * x[:, 1]], 1),
    "directed": lambda x: torch.cat(
        [*x.unbind(1), x[:, 0] * x[:, 1], (x[:, 0] - x[:, 1]).abs()], 1
    ),
}


def plain_mix(vectors, labels, pairs, hidden, penalty):
    """One round of autograd on (examples, sides, layers, width)."""
    np.random.seed(1)
    torch.manual_seed(1)
    width = PAIRS[pairs](vectors[:, :, 0]).shape[1]
    probe = (
        nn.Sequential(nn.Linear(width, hidden), nn.Sigmoid(), nn.Linear(hidden, 3))
        if hidden
        else nn.Linear(width, 3)
    )
    w, gamma = torch.zeros(LAYERS, requires_grad=True), torch.ones(1, requires_grad=True)
    groups = [{"params": probe.parameters(), "weight_decay": penalty}, {"params": [w, gamma]}]
    optimizer = torch.optim.Adam(groups)

    def logits(rows):
        return probe(PAIRS[pairs](gamma * (w.softmax(0)[:, None] * vectors[rows]).sum(2)))

    for _ in range(20):
        for rows in torch.as_tensor(np.random.permutation(100)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits(rows), labels[rows]).backward()
            optimizer.step()
    return torch.cat([w.softmax(0), gamma]).detach(), logits(slice(100, None)).argmax(1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "loss", [None, nn.CrossEntropyLoss(reduction="none")], ids=["own", "given"]
)
@pytest.mark.parametrize(("pairs", "hidden"), [("", 0), ("symmetric", 4), ("directed", 0)])
def test_the_mix_trains_as_autograd_would(pairs, hidden, loss, device):
    generator, sides = torch.Generator().manual_seed(0), 2 if pairs else 1
    vectors = torch.randn(2, ROWS, sides, LAYERS, WIDTH, generator=generator)
    labels = vectors[0, :, 0, 1, :3].argmax(1)
    features = Features(vectors.view(2, ROWS * sides, -1), pairs, mixed=LAYERS)
    specs = [FitSpec(each, np.arange(100), np.arange(100, ROWS), PENALTIES) for each in (0, 1)]
    training = Training(hidden=hidden, epoch_size=20, max_epoch=0)
    objective = Objective(labels.numpy(), 3, loss)
    probes = list(train_probes(features.on(torch.device(device)), objective, specs, training, 1))
    assert len(probes) == 4
    for probe in probes:
        mix, guesses = plain_mix(
            vectors[probe.spec_index], labels, pairs, hidden, PENALTIES[probe.penalty_index]
        )
        np.testing.assert_allclose(probe.mix, mix, atol=1e-5)
        assert probe.predict(np.arange(100, ROWS)).tolist() == guesses.tolist()
