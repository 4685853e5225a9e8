"""Removing a transformer's upper blocks, and saving what is left."""

from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING

from layerprobe.encoders.huggingface.fitting import LoadRequest
from layerprobe.encoders.huggingface.loading import load_model
from layerprobe.encoders.random_init import seeded
from layerprobe.exporter.spec import ExportSpec


class Truncation(NamedTuple):
    """One way to cut a model so that it gives the wanted layer."""

    blocks: int
    """The number of blocks that are kept."""
    untied: bool = False
    """Whether the last of `hidden_states` is the last block's output, not the final norm's."""

    def mixes_layers(self, spec: ExportSpec) -> bool:
        """Return whether a module has to average the layers, or pick one below a spare block."""
        return len(spec.states) > 1 or self.blocks > max(spec.states)


def truncations(spec: ExportSpec) -> list[Truncation]:
    """Return the truncations that may give the layer exactly, cheapest first.

    Only a check of the saved model can tell. Some models ignore `tie_last_hidden_states`, or do not
    run without blocks. One more block makes the layer an inner one, which no final norm touches.
    """
    top = max(spec.states)
    found = []
    if top or not spec.before_norm:
        found.append(Truncation(top, untied=spec.before_norm))
    if top < spec.depth:
        found.append(Truncation(top + 1))
    return found


class FullModel:
    """The encoder in float32 on the CPU, with any adapter merged.

    Unless `whole` is set or there is an adapter, blocks that no truncation keeps may be unread.
    """

    def __init__(self, spec: ExportSpec, *, whole: bool) -> None:
        resolved = spec.resolved
        blocks = None if whole or resolved.sources.adapter else max(spec.states) + 1
        request = LoadRequest(spec.label, torch.float32, blocks=blocks)
        model, missing, _, _ = load_model(
            resolved.sources, request, resolved.trust_remote_code, resolved.init_seed
        )
        if resolved.sources.adapter and resolved.init_seed is None:
            from layerprobe.encoders.huggingface.adapter import merge  # peft is optional

            merge(model)
        self._spec, self._config = spec, model.config
        self._class: Any = type(model)
        self._state = {k: v for k, v in model.state_dict().items() if k not in missing}
        if self._class.__name__.endswith("Stack"):  # T5's encoder is saved inside a model
            self._class = MODEL_FOR_TEXT_ENCODING_MAPPING[type(model.config)]
            self._state = {f"encoder.{name}": values for name, values in self._state.items()}
            self._state["shared.weight"] = self._state["encoder.embed_tokens.weight"]

    def save(self, truncation: Truncation, folder: Path) -> None:
        """Write config.json, and the weights that the cut model has."""
        config = deepcopy(self._config)
        _shorten(config.get_text_config(), self._spec.depth, truncation.blocks)
        config.output_hidden_states = truncation.mixes_layers(self._spec)
        if truncation.untied:
            config.get_text_config().tie_last_hidden_states = False
        with seeded(0):  # an unused pooler that the checkpoint lacks is drawn
            model = self._class.from_pretrained(
                None, config=config, state_dict=dict(self._state), dtype=torch.float32
            )
        model.save_pretrained(folder)


def _shorten(config: Any, depth: int, blocks: int) -> None:
    """Change `config` from `depth` blocks to `blocks`, with each setting that lists them."""
    for name, value in list(vars(config).items()):
        by_block = "layer" in name or "window" in name
        if by_block and isinstance(value, list | tuple) and len(value) == depth:
            setattr(config, name, value[:blocks])
    if hasattr(config, "attention_types"):  # GPT-Neo derives its list from this
        config.attention_types = [[config.attention_layers, 1]]
    config.num_hidden_layers = blocks
