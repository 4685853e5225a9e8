"""A transformer without its upper blocks, and where in its results a layer then lies."""

from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING

from layerprobe.encoders.huggingface.loading import load_model
from layerprobe.encoders.huggingface.reading import seeded
from layerprobe.export.spec import ExportSpec


class Truncation(NamedTuple):
    """One way to get at a layer."""

    blocks: int
    untied: bool = False
    """The last of `hidden_states` is to be the last block's output, not the final norm's."""

    def mixes_layers(self, design: ExportSpec) -> bool:
        """Whether a module has to average the layers, or pick one below a spare block."""
        return len(design.states) > 1 or self.blocks > max(design.states)


def truncations(design: ExportSpec) -> list[Truncation]:
    """The ways that may be exact, cheapest first. Only a check of the saved model can tell.

    Some models ignore `tie_last_hidden_states`, or do not run without blocks. One more block
    makes the layer an inner one, which no final norm touches.
    """
    top, found = max(design.states), []
    if top or not design.before_norm:
        found.append(Truncation(top, untied=design.before_norm))
    if top < design.depth:
        found.append(Truncation(top + 1))
    return found


class FullModel:
    """The whole encoder in float32 on the CPU, with any adapter merged."""

    def __init__(self, design: ExportSpec) -> None:
        made = design.blueprint
        model, missing = load_model(
            made.sources, torch.float32, made.trust_remote_code, made.twin, None
        )
        if made.sources.adapter and made.twin is None:
            from layerprobe.encoders.huggingface.adapter import merge  # peft is optional

            merge(model)
        self._design, self._config = design, model.config
        self._class: Any = type(model)
        self._state = {k: v for k, v in model.state_dict().items() if k not in missing}
        if self._class.__name__.endswith("Stack"):  # T5's encoder is saved inside a model
            self._class = MODEL_FOR_TEXT_ENCODING_MAPPING[type(model.config)]
            self._state = {f"encoder.{name}": values for name, values in self._state.items()}
            self._state["shared.weight"] = self._state["encoder.embed_tokens.weight"]

    def save(self, cut: Truncation, folder: Path) -> None:
        """Write config.json, and the weights that the cut model has."""
        config = deepcopy(self._config)
        _shorten(config.get_text_config(), self._design.depth, cut.blocks)
        config.output_hidden_states = cut.mixes_layers(self._design)
        if cut.untied:
            config.get_text_config().tie_last_hidden_states = False
        with seeded(0):  # an unused pooler that the checkpoint lacks is drawn
            model = self._class.from_pretrained(
                None, config=config, state_dict=dict(self._state), dtype=torch.float32
            )
        model.save_pretrained(folder)


def _shorten(config: Any, depth: int, blocks: int) -> None:
    """Settings with an entry for each block have to shrink with it."""
    for name, value in list(vars(config).items()):
        by_block = "layer" in name or "window" in name
        if by_block and isinstance(value, list | tuple) and len(value) == depth:
            setattr(config, name, value[:blocks])
    if hasattr(config, "attention_types"):  # GPT-Neo derives its list from this
        config.attention_types = [[config.attention_layers, 1]]
    config.num_hidden_layers = blocks
