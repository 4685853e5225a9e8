"""Tiny sentence-transformers models and LoRA adapters, saved by those libraries themselves."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

CHAT = (
    "[CLS]{% for turn in messages %}{{ turn.role }} : {{ turn.content }} [SEP] {% endfor %}"
    "{% if add_generation_prompt %}assistant :{% endif %}"
)


def save_sentence_model(
    folder: Path,
    transformer: Path,
    modes: Any = "mean",
    include_prompt: bool = True,
    deep: bool = False,
    **settings: Any,
) -> Path:
    """`transformer` is 32 wide. `deep` adds every kind of module that may follow the pooling."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    torch.manual_seed(1)
    pooling = modules.Pooling(32, modes, include_prompt=include_prompt)
    steps = [modules.Transformer(str(transformer)), pooling]
    if deep:
        norm = modules.LayerNorm(24)
        for parameter in norm.parameters():
            nn.init.normal_(parameter)
        steps += [
            modules.Dense(pooling.get_embedding_dimension(), 24),
            modules.Dropout(0.5),
            norm,
            modules.Dense(24, 16, bias=False, activation_function=nn.GELU(), use_residual=True),
            modules.Normalize(),
        ]
    model = SentenceTransformer(modules=steps, device="cpu", **settings)
    model.save(str(folder), create_model_card=False)
    return folder


def encode(name: str | Path, text: list[str], **options: Any) -> Any:
    """The library's own vectors, one sentence at a time on the CPU."""
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(name), device="cpu").encode(text, batch_size=1, **options)


def save_adapter(folder: Path, model: Any, **settings: Any) -> Any:
    """Gives peft's unmerged model. All that the adapter trains has moved from where it began."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(2)
    adapted = get_peft_model(model, LoraConfig(r=4, lora_alpha=6, lora_dropout=0.3, **settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained(str(folder))
    return adapted.eval()
