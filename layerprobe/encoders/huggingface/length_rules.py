"""Batching rules for models that compute in another way once their input passes some length.

Such a model goes by the longest text in its batch. So that each text gets the values that it has
alone, texts on different sides of those lengths run in separate forward passes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.ragged import Ints

_BIG_BIRD = ("big_bird", "bigbird_pegasus")
_SPARSE, _FULL = "block_sparse", "original_full"


def depends_on_length(config: Mapping[str, Any]) -> bool:
    """Return whether a config.json's contents call for LongRoPE or BigBird's sparse attention."""
    return _has_long_rope(config) or any(map(_is_sparse, config_sections(config)))


class LengthRules:
    """The lengths at which one model changes how it computes: LongRoPE, dynamic RoPE, BigBird."""

    def __init__(self, name: str, model: Any) -> None:
        config = model.config.to_dict()
        self._name = name
        self._thresholds: list[int] = []
        if _has_long_rope(config):  # it has other frequencies beyond its original length
            lengths = {
                section.get("original_max_position_embeddings")
                for section in config_sections(config)
            }
            self._thresholds = sorted(length for length in lengths if length)
        self._big_bird = None
        if _is_sparse(config) and hasattr(model, "set_attention_type"):
            self._big_bird, self._block_size = model, config["block_size"]
            # transformers' own rule: up to here the sparse pattern would cover every token.
            self._full_limit = (5 + 2 * config["num_random_blocks"]) * self._block_size
        text = model.config.get_text_config().to_dict()
        is_dynamic = any(section.get("rope_type") == "dynamic" for section in config_sections(text))
        self._dynamic_limit = text.get("max_position_embeddings") if is_dynamic else None

    @property
    def short_limit(self) -> int | None:
        """The most tokens that the model treats as it does the shortest text; None for any."""
        if self._big_bird is not None:
            return int(self._full_limit)
        return min(self._thresholds, default=None)

    def groups(self, lengths: Ints) -> Ints:
        """Return a group number for each row, (rows,). One group may share a forward pass."""
        if self._big_bird is not None:
            # Every token attends to the last block, so a row must not be padded by a whole block.
            return np.where(lengths > self._full_limit, -(-lengths // self._block_size), 0)
        return np.searchsorted(self._thresholds, lengths)

    def prepare(self, length: int) -> None:
        """Set the model up for a forward pass whose longest row has this length.

        Left to itself, BigBird turns to full attention at its first short input, and stays there.
        """
        if self._dynamic_limit is not None and length > self._dynamic_limit:
            raise LayerprobeError(
                f"{self._name} has dynamic RoPE scaling, so beyond {self._dynamic_limit} tokens a "
                "text's values would depend on the other texts. "
                f"Use --set max_length={self._dynamic_limit}."
            )
        if self._big_bird is not None:
            self._big_bird.set_attention_type(_SPARSE if length > self._full_limit else _FULL)


def config_sections(config: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield the configuration, and every mapping within it."""
    yield config
    for value in config.values():
        if isinstance(value, Mapping):
            yield from config_sections(value)


def _has_long_rope(config: Mapping[str, Any]) -> bool:
    return any(
        "long_factor" in section or "long_mscale" in section for section in config_sections(config)
    )


def _is_sparse(config: Mapping[str, Any]) -> bool:
    is_big_bird = config.get("model_type") in _BIG_BIRD
    return is_big_bird and config.get("attention_type", _SPARSE) == _SPARSE
