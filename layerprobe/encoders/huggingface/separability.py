"""Deciding from a tokeniser's pipeline whether a text's tokens are those of its segments.

`segments.py` cuts a text before a space that follows a word. Tokenising the segments apart gives
the same ids and offsets if no step of the pipeline can see across such a cut. Only steps that are
known not to are accepted, so an unfamiliar tokeniser is given whole texts.
"""

import json
import re
from typing import Any

from tokenizers import Tokenizer

_PipelineStep = dict[str, Any]
"""One step of a pipeline, as tokenizer.json has it."""

# These work on a character at a time, or on one with its accents. They drop none, and they leave
# a word's last character as something other than whitespace.
_GENTLE_NORMALIZERS = {"Lowercase", "NFC", "NFD"}
# These also keep every space, but they may drop other characters or turn them into whitespace.
_LOCAL_NORMALIZERS = _GENTLE_NORMALIZERS | {"BertNormalizer", "NFKC", "NFKD", "Nmt", "StripAccents"}
_SPACE_DROPPERS = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
# After the first split, these see one piece at a time, and not where it lies in the text.
_LATER_STEPS = _SPACE_DROPPERS | {"ByteLevel", "Digits", "Metaspace", "Punctuation", "Split"}
# The patterns of Llama 3, Qwen2 and Qwen3.5. As in GPT-2's, which `ByteLevel` has built in, no
# match runs from a word into a space, and none looks behind.
_WORD_PATTERNS = {
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)" + letters_and_digits + r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    for letters_and_digits in (
        r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
    )
}
_MODELS = {"BPE", "Unigram", "WordLevel", "WordPiece"}  # each sees one piece at a time


def is_separable(backend: Tokenizer) -> bool:
    """Return whether `backend` gives a text the tokens of its segments, between fixed ones.

    That holds only for segments that have none of the tokens of `context_dependent_ids`.
    """
    if backend.truncation or backend.padding:
        return False
    if type(backend.model).__name__ not in _MODELS or getattr(backend.model, "dropout", None):
        return False
    if not _only_adds_ends(_steps(backend.post_processor, "processors")):
        return False
    steps = _steps(backend.pre_tokenizer, "pretokenizers")
    while steps and steps[0]["type"] == "Digits":  # it decides by neighbouring characters alone
        steps = steps[1:]
    if not steps or not all(map(_ignores_position, steps[1:])):
        return False
    normalizers = {step["type"] for step in _steps(backend.normalizer, "normalizers")}
    if steps[0]["type"] in _SPACE_DROPPERS:
        return normalizers <= _LOCAL_NORMALIZERS and not _has_added_token(backend, " ")
    return (
        _splits_before_spaces(steps[0])
        and normalizers <= _GENTLE_NORMALIZERS
        and not _has_added_token(backend, r"\S ")
    )


def context_dependent_ids(backend: Tokenizer) -> list[int]:
    """Return the added tokens that take in the whitespace beside them, or must be whole words."""
    return [
        number
        for number, token in backend.get_added_tokens_decoder().items()
        if token.lstrip or token.rstrip or token.single_word
    ]


def _steps(component: Any, key: str) -> list[_PipelineStep]:
    """Return the steps of one part of a pipeline. A `Sequence` lists its own under `key`."""

    def flattened(step: _PipelineStep) -> list[_PipelineStep]:
        if step["type"] != "Sequence":
            return [step]
        return [inner for child in step[key] for inner in flattened(child)]

    return [] if component is None else flattened(json.loads(component.__getstate__()))


def _splits_before_spaces(step: _PipelineStep) -> bool:
    """Return whether a pre-tokeniser starts a new piece at each space that follows a word."""
    if step["type"] == "ByteLevel":
        return bool(step["use_regex"])
    if step["type"] == "Metaspace":
        return bool(step["split"])
    if step["type"] == "Split":
        is_known = step["pattern"].get("Regex") in _WORD_PATTERNS
        return is_known and step["behavior"] == "Isolated" and not step["invert"]
    return False


def _ignores_position(step: _PipelineStep) -> bool:
    """Return whether a pre-tokeniser treats a text's first piece like any other."""
    return step["type"] in _LATER_STEPS and step.get("prepend_scheme") != "first"


def _only_adds_ends(steps: list[_PipelineStep]) -> bool:
    """Return whether a post-processor puts fixed tokens around a text, and treats all alike."""
    for step in steps:
        if step.get("trim_offsets") and step.get("add_prefix_space"):
            return False  # it trims the offsets of every token but the first
        if step["type"] == "TemplateProcessing":
            if sum("Sequence" in item for item in step["single"]) != 1:
                return False
        elif step["type"] not in ("BertProcessing", "ByteLevel", "RobertaProcessing"):
            return False
    return sum(step["type"] != "ByteLevel" for step in steps) <= 1


def _has_added_token(backend: Tokenizer, pattern: str) -> bool:
    """Return whether `pattern` is found in an added token, as the tokeniser looks for that."""
    for token in backend.get_added_tokens_decoder().values():
        content = token.content
        if token.normalized and backend.normalizer is not None:
            content = backend.normalizer.normalize_str(content)
        if not content or re.search(pattern, content):
            return True
    return False
