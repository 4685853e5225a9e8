"""A live encoder that knows the label in the layers of our choosing, and is noise elsewhere."""

import numpy as np
import torch
from torch import nn

import layerprobe

WORDS = 4000
HOSTILE = "[x] <script>alert(1)</script> =SUM(A1) & \\input{x} $a_b$ 50% #~^| é日本"


class Stack(nn.Module):
    """Every text is its own token, so a random layer holds nothing that reaches the test split."""

    def __init__(self, strengths, seed=0):
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        labels = torch.arange(WORDS) % 2 - 0.5
        for layer, strength in enumerate(strengths):
            table = torch.randn(WORDS, 8, generator=generator)
            table[:, 0] += strength * labels
            self.add_module(str(layer), nn.Embedding.from_pretrained(table))

    def forward(self, ids):
        return sum(layer(ids) for layer in self.children())


def tokenize(text):
    return [int(word[1:]) if word[1:].isdecimal() else 0 for word in text.split()[:1]]


def table(count=600, labels=("even", "odd"), tail=""):
    """Columns of a task whose label is the parity of the text's one word."""
    return {
        "text": [f"w{i} {tail}".strip() for i in range(count)],
        "label": [labels[i % 2] for i in range(count)],
        "split": np.repeat(["train", "dev", "test"], count // 3).tolist(),
    }


def sweep(folder, strengths, name="Stack", tasks=None, weights_seed=0, **options):
    """A real sweep into `folder`. The encoder's label begins with `name`."""
    encoder = type(name, (Stack,), {})(strengths, weights_seed)
    options = {"protocol": "quick", "cache": folder.parent / "cache", **options}
    return layerprobe.sweep(
        encoder,
        tokenizer=tokenize,
        tasks=table() if tasks is None else tasks,
        out=folder,
        **options,
    )
