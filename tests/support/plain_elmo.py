"""ELMo the obvious way: padded batches, every token through the CNN, every step for every row."""

import json
from collections.abc import Sequence
from pathlib import Path

import h5py
import torch
from torch import Tensor
from torch.nn import functional


class PlainElmo:
    """Starts every sentence from a zero state."""

    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self.options = json.loads(next(folder.glob("*options.json")).read_text())
        self.device = device
        self.weights: dict[str, Tensor] = {}

        def load(name: str, item: object) -> None:
            if isinstance(item, h5py.Dataset):
                self.weights[name] = torch.from_numpy(item[...]).to(device)

        with h5py.File(next(folder.glob("*weights.hdf5"))) as file:
            file.visititems(load)

    @torch.no_grad()
    def __call__(self, sentences: Sequence[Sequence[str]]) -> list[Tensor]:
        """(3, words, width) for each sentence."""
        steps = max(map(len, sentences)) + 2
        rows = []
        for words in sentences:
            bodies = [[256], *(list(word.encode()[:48]) for word in words), [257]]
            bodies += [[]] * (steps - len(bodies))
            rows.append([[258, *body, 259] + [260] * (48 - len(body)) for body in bodies])
        words_in = self._words(torch.tensor(rows, device=self.device).flatten(0, 1))
        words_in = words_in.view(len(rows), steps, -1)
        ends = torch.tensor([len(words) + 1 for words in sentences], device=self.device)
        flip = (ends[:, None] - torch.arange(steps, device=self.device)) % steps
        flip = flip[..., None].expand_as(words_in)
        forward = self._stack(words_in, 0)
        backward = [
            layer_values.gather(1, flip)
            for layer_values in self._stack(words_in.gather(1, flip), 1)
        ]
        layers = torch.stack([torch.cat(pair, 2) for pair in zip(forward, backward, strict=True)])
        return [layers[:, row, 1 : len(words) + 1] for row, words in enumerate(sentences)]

    def _words(self, ids: Tensor) -> Tensor:
        w, cnn = self.weights, self.options["char_cnn"]
        characters = w["char_embed"][ids].transpose(1, 2)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            maps = [
                functional.conv1d(
                    characters, w[f"CNN/W_cnn_{i}"][0].permute(2, 1, 0), w[f"CNN/b_cnn_{i}"]
                ).amax(2)
                for i in range(len(cnn["filters"]))
            ]
        x = torch.cat(maps, 1).relu()
        for k in range(cnn["n_highway"]):
            gate = (x @ w[f"CNN_high_{k}/W_carry"] + w[f"CNN_high_{k}/b_carry"]).sigmoid()
            new = (x @ w[f"CNN_high_{k}/W_transform"] + w[f"CNN_high_{k}/b_transform"]).relu()
            x = gate * new + (1 - gate) * x
        return x @ w["CNN_proj/W_proj"] + w["CNN_proj/b_proj"]

    def _stack(self, inputs: Tensor, direction: int) -> list[Tensor]:
        layers = [inputs]
        for layer in range(2):
            prefix = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
            weight, bias, project = (self.weights[f"{prefix}/{n}"] for n in ("W_0", "B", "W_P_0"))
            h, c = torch.zeros_like(inputs[:, 0]), inputs.new_zeros(len(inputs), len(project))
            outputs = []
            for x in layers[-1].unbind(1):
                i, new, f, o = (torch.cat([x, h], 1) @ weight + bias).chunk(4, 1)
                c = ((f + 1).sigmoid() * c + i.sigmoid() * new.tanh()).clamp(-3, 3)
                h = ((o.sigmoid() * c.tanh()) @ project).clamp(-3, 3)
                outputs.append(h + x if layer else h)
            layers.append(torch.stack(outputs, 1))
        return layers
