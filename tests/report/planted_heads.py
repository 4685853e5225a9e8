"""An encoder with many attention heads, of which some know the label and the rest are noise."""

from functools import cached_property

import torch

from layerprobe.core.layer_spec import LayerSpec
from layerprobe.encoders.base import Encoder, Network, manual_taps
from layerprobe.encoders.words import tokenize_words

SIZE, WORDS = 4, 1200


class Tables(Network):
    """Texts are those of `planted.table`. Head 2 of the last layer but one knows most."""

    padding, cpu_batch_tokens = "packed", 4096

    def __init__(self, device, depth, heads):
        self.device, self.taps = device, manual_taps(f"{i + 1}.heads" for i in range(depth))
        generator = torch.Generator().manual_seed(0)
        strengths = 1.5 * torch.rand(depth, heads, generator=generator) ** 3
        strengths *= torch.linspace(0, 2, depth)[:, None]
        strengths[-2, 2] = 3.5
        values = torch.randn(depth, WORDS, heads, SIZE, generator=generator)
        values[..., 0] += strengths[:, None] * (torch.arange(WORDS) % 2 - 0.5)[:, None]
        self._tables = dict(zip(self.taps, values.flatten(2), strict=True))

    def start(self, text, tokenized):
        numbers = torch.tensor([int(word[1:]) for word in tokenized.tokens.vocabulary])
        return lambda batch: [
            self.taps[layer].module(table[numbers[batch.ids]])
            for layer, table in self._tables.items()
        ]


class PlantedHeads(Encoder):
    def __init__(self, request, devices, precision):
        settings = request.settings({"depth": "18", "heads": "6"})
        self._shape, self._device = (int(settings["depth"]), int(settings["heads"])), devices[0]
        self.label, self.identity = "planted", {"family": "planted", **settings}

    @property
    def layer_spec(self):
        layers, heads = self.networks[0].taps, self._shape[1]
        widths = dict.fromkeys(layers, heads * SIZE)
        return LayerSpec(widths, head_counts=dict.fromkeys(layers, heads))

    @cached_property
    def networks(self):
        return [Tables(self._device, *self._shape)]

    def tokenize(self, texts, pretokenized):
        return tokenize_words(texts, True)
