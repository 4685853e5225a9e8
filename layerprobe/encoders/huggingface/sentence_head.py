"""Running a sentence-transformers model's pooling and later modules, without that package."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerprobe.core.cuda import to_device
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.ragged import Ints
from layerprobe.encoders.huggingface.reading import read_weights
from layerprobe.encoders.huggingface.sentence_model import ModuleEntry, SentenceModel, activation
from layerprobe.encoders.random_init import seeded


class _Dense(nn.Module):
    """The library's Dense module, with the same names for its weights."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        sizes, function = (config["in_features"], config["out_features"]), activation(config)
        assert function is not None
        self.linear = nn.Linear(*sizes, bias=config.get("bias", True))
        self.activation_function = function()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        """Map `vectors` (sentences, in_features) to (sentences, out_features)."""
        result: Tensor = self.activation_function(self.linear(vectors))
        return result if self.residual is None else result + self.residual(vectors)


class _LayerNorm(nn.Module):
    """The library's LayerNorm module, with the same names for its weights."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config["dimension"])

    def forward(self, vectors: Tensor) -> Any:
        """Apply the layer norm to each row of `vectors`, (sentences, width)."""
        return self.norm(vectors)


class _Normalize(nn.Module):
    """The library's Normalize module, which has no weights."""

    def forward(self, vectors: Tensor) -> Tensor:
        """Scale each row of `vectors`, (sentences, width), to unit length."""
        return nn.functional.normalize(vectors, dim=-1)


def _build(entry: ModuleEntry, trained: bool) -> nn.Module:
    """Build the module for an entry of modules.json, and if `trained` load its weights."""
    if entry.kind == "Normalize":
        return _Normalize()
    if entry.kind == "Dropout":
        return nn.Identity()
    try:
        module = _Dense(entry.config) if entry.kind == "Dense" else _LayerNorm(entry.config)
        if trained:
            weights = read_weights(entry.files, "model.safetensors", "pytorch_model.bin")
            module.load_state_dict(weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise LayerprobeError(
            f"The {entry.kind} module in {entry.files.folder} does not match its config.json "
            f"({' '.join(str(error).split())}). Download or save the model again."
        ) from error
    return module


class SentenceHead(nn.Module):
    """The modules that turn the last layer into the sentence's vector, always in float32.

    `prompt_length` tokens are left out of the pooling if the model asks for that. With `init_seed`,
    the weights are random.
    """

    def __init__(self, model: SentenceModel, prompt_length: int, init_seed: int | None) -> None:
        super().__init__()
        self._model = model
        self._usual_prompt_length = prompt_length
        self.expect_prompt(None)
        with seeded(init_seed or 0):
            self.after_pooling = nn.Sequential(
                *(_build(entry, init_seed is None) for entry in model.modules[2:])
            )
        self.float().eval().requires_grad_(False)

    def expect_prompt(self, length: int | None) -> None:
        """From now on, take each sentence to begin with a prompt this long; None for the usual."""
        self._skipped = 0
        if not self._model.modules[1].config.get("include_prompt", True):
            self._skipped = self._usual_prompt_length if length is None else length

    def width(self, sample: Tensor) -> int:
        """Return the width of its vectors, by running one sentence's layer, (1, length, width)."""
        try:
            return int(self(sample, np.array([sample.shape[1]])).shape[1])
        except RuntimeError as error:
            raise LayerprobeError(
                f"The modules of {self._model.modules[0].files.source} do not fit together "
                f"({first_line(error)}). Check modules.json, or save the model again."
            ) from error

    def forward(self, tokens: Tensor, lengths: Ints) -> Tensor:
        """Map `tokens` (sentences, length, width), padded on the right, to (sentences, any)."""
        device = tokens.device
        positions = torch.arange(tokens.shape[1], device=device)
        ends = to_device(lengths.astype(np.int64), device)[:, None]
        mask = (positions >= self._skipped) & (positions < ends)
        tokens = tokens.float().masked_fill(~mask[..., None], 0)
        vectors = torch.cat([self._pool(mode, tokens, mask) for mode in self._model.modes], 1)
        result: Tensor = self.after_pooling(vectors)
        return result[:, : self._model.truncate_dim]

    def _pool(self, mode: str, tokens: Tensor, mask: Tensor) -> Tensor:
        """Pool the `tokens` (sentences, length, width) in `mask` to (sentences, width).

        `mask` is (sentences, length). A sentence with no token to pool gives zeros.
        """
        count = mask.sum(1, keepdim=True)
        if mode == "max":
            highest = tokens.masked_fill(~mask[..., None], -torch.inf).amax(1)
            return highest.masked_fill(count == 0, 0)
        positions = torch.arange(1, tokens.shape[1] + 1, device=tokens.device)
        if mode in ("cls", "lasttoken"):
            weights = positions == self._skipped + (1 if mode == "cls" else count)
        else:
            weights = mask * positions if mode == "weightedmean" else mask
        total = weights.sum(-1, keepdim=True).clamp(min=1).float()
        scale = total.sqrt() if mode == "mean_sqrt_len_tokens" else total
        return (tokens * weights[..., None]).sum(1) / scale
