"""Making a folder that transformers 5 saved readable by transformers 4 too.

The versions of sentence-transformers that know only the classic format mostly come with that one.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from layerprobe.core.files import read_json, write_json

_ROTARY = "rope_parameters"
"""Version 5 saves all the settings of rotary position embeddings under this one name."""
_OLD_BASES = {"rope_theta", "global_rope_theta", "rotary_emb_base"}


def add_old_names(source: Mapping[str, Any], folder: Path) -> None:
    """Give settings the names that both versions read. `source` is the original's config.json."""
    config = read_json(folder / "config.json") or {}
    if _ROTARY in config:
        old = {key: value for key, value in source.items() if "rope_" in key or "rotary_" in key}
        write_json(folder / "config.json", old | config)
    if needs_transformers_5(folder):
        return  # so that version 4 fails on the tokeniser, if it can
    tokenizer = read_json(folder / "tokenizer_config.json") or {}
    if tokenizer.get("tokenizer_class") == "TokenizersBackend":
        tokenizer["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(tokenizer.get("extra_special_tokens"), list):
        tokenizer["additional_special_tokens"] = tokenizer.pop("extra_special_tokens")
    write_json(folder / "tokenizer_config.json", tokenizer)


def needs_transformers_5(folder: Path) -> bool:
    """Return whether the saved model has rotary settings that version 4 would silently reset."""
    config = read_json(folder / "config.json") or {}
    config = config.get("text_config", config)
    return _ROTARY in config and not config.keys() & _OLD_BASES
