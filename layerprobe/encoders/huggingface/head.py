"""A sentence-transformers model's modules after the transformer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerprobe.core.cuda import to_device
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.ragged import Ints
from layerprobe.encoders.huggingface.reading import read_weights, seeded
from layerprobe.encoders.huggingface.sentence import ModuleEntry, SentenceModel, activation


class _Dense(nn.Module):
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
        result: Tensor = self.activation_function(self.linear(vectors))
        return result if self.residual is None else result + self.residual(vectors)


class _LayerNorm(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config["dimension"])

    def forward(self, vectors: Tensor) -> Any:
        return self.norm(vectors)


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def _build(step: ModuleEntry, trained: bool) -> nn.Module:
    if step.kind in ("Normalize", "Dropout"):
        return _Normalize() if step.kind == "Normalize" else nn.Identity()
    try:
        module = (_Dense if step.kind == "Dense" else _LayerNorm)(step.config)
        if trained:
            weights = read_weights(step.files, "model.safetensors", "pytorch_model.bin")
            module.load_state_dict(weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise LayerprobeError(
            f"The {step.kind} module in {step.files.folder} does not match its config.json "
            f"({' '.join(str(error).split())}). Download or save the model again."
        ) from error
    return module


class Head(nn.Module):
    """From the last layer to the sentence's vector, in float32 whatever the precision."""

    def __init__(self, model: SentenceModel, prompt_length: int, twin: int | None) -> None:
        super().__init__()
        self._model = model
        self._skipped = 0 if model.steps[1].config.get("include_prompt", True) else prompt_length
        with seeded(twin or 0):
            self.steps = nn.Sequential(*(_build(step, twin is None) for step in model.steps[2:]))
        self.float().eval().requires_grad_(False)

    def width(self, sample: Tensor) -> int:
        """The length of its vectors, measured on one sentence's last layer."""
        try:
            return int(self(sample, np.array([sample.shape[1]])).shape[1])
        except RuntimeError as error:
            raise LayerprobeError(
                f"The modules of {self._model.steps[0].files.source} do not fit together "
                f"({first_line(error)}). Check modules.json, or save the model again."
            ) from error

    def forward(self, tokens: Tensor, lengths: Ints) -> Tensor:
        """(sentences, length, width), padded on the right -> (sentences, any width)."""
        device, places = tokens.device, torch.arange(tokens.shape[1], device=tokens.device)
        ends = to_device(lengths.astype(np.int64), device)[:, None]
        pooled = (places >= self._skipped) & (places < ends)
        tokens = tokens.float().masked_fill(~pooled[..., None], 0)
        vectors = torch.cat([self._pool(mode, tokens, pooled) for mode in self._model.modes], 1)
        result: Tensor = self.steps(vectors)
        return result[:, : self._model.truncate_dim]

    def _pool(self, mode: str, tokens: Tensor, pooled: Tensor) -> Tensor:
        """A sentence with no token to pool gives zeros."""
        count = pooled.sum(1, keepdim=True)
        if mode == "max":
            highest = tokens.masked_fill(~pooled[..., None], -torch.inf).amax(1)
            return highest.masked_fill(count == 0, 0)
        places = torch.arange(1, tokens.shape[1] + 1, device=tokens.device)
        if mode in ("cls", "lasttoken"):
            weights = places == self._skipped + (1 if mode == "cls" else count)
        else:
            weights = pooled * places if mode == "weightedmean" else pooled
        total = weights.sum(-1, keepdim=True).clamp(min=1).float()
        scale = total.sqrt() if mode == "mean_sqrt_len_tokens" else total
        return (tokens * weights[..., None]).sum(1) / scale
