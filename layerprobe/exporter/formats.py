"""Choosing between sentence-transformers' two folder formats, and the versions that each needs.

Version 5.4 of the library changed the names of its modules and their settings. It still reads
the classic format, whereas older versions and some servers read nothing else. A server that does
not know the new names may silently fall back to a pooling of its own.
"""

from typing import Any, NamedTuple

from layerprobe.exporter.spec import ExportSpec
from layerprobe.exporter.truncation import Truncation

CLASSIC_VERSION = "3.1"
"""The version that the classic format needs: 3.0.0 cannot read modules' safetensors files."""
CLASSIC_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
"""Each pooling mode's flag in the classic format, which concatenates them in this order."""


class FolderFormat(NamedTuple):
    """The folder format of one export, and the version of the library that reads it."""

    version: str = CLASSIC_VERSION
    """The version of sentence-transformers that it needs, at least."""
    reason: str = ""
    """What the classic format cannot express, if anything."""

    @property
    def classic(self) -> bool:
        """Whether the classic format, from before version 5.4, can express the model."""
        return not self.reason


def choose_format(spec: ExportSpec, truncation: Truncation) -> FolderFormat:
    """Return the classic format, unless an old reader would fail on it or give other vectors."""
    sentence = spec.resolved.sources.sentence if spec.is_output else None
    if sentence and any(entry.config.get("use_residual") for entry in sentence.modules):
        return FolderFormat("6.0", "a Dense module with a residual connection")
    # From 6.0 on, the library checks which version of transformers the folder requires.
    if truncation.untied:
        return FolderFormat("6.0", "a layer that must not go through the model's final norm")
    if spec.needs_chat_template:  # earlier versions cut its end from a long text
        return FolderFormat("6.0", "a template that does more than precede the text")
    if any(resolved.limit != spec.resolved.limit for resolved in spec.prompts.values()):
        return FolderFormat("6.0", "a length limit for queries or for documents")
    if any(template.before for template in spec.templates) and not spec.pools_prompt:
        return FolderFormat("6.0", "just which of the prompt's tokens are left out of the pooling")
    if sentence and sentence.truncate_dim:
        return FolderFormat("5.4", "truncate_dim")
    if any(pooler.name == "min" for pooler in spec.variant.pooling.poolers):
        return FolderFormat("5.4", "min pooling")
    return FolderFormat()


def classic_settings(kind: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Translate the config.json of a module of the class `kind` into the classic format."""
    settings = dict(settings)
    if "embedding_dimension" in settings:
        settings = {"word_embedding_dimension": settings.pop("embedding_dimension"), **settings}
    if kind == "Pooling":
        modes = settings.pop("pooling_mode")
        modes = [modes] if isinstance(modes, str) else modes
        settings |= {flag: mode in modes for mode, flag in CLASSIC_FLAGS.items()}
    for name in ("module_input_name", "module_output_name"):  # always the sentence's vector
        settings.pop(name, None)
    return settings
