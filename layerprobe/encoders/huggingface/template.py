"""Putting a prompt or a chat template around each sentence, and tokenising the result."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.ragged import Ints, Strings, offsets_of
from layerprobe.encoders.huggingface.token_arrays import (
    TokenizedChunk,
    words_at,
)
from layerprobe.encoders.huggingface.tokens import SAMPLE, SubwordTokenizer

_PLACEHOLDER = "{text}"
_CLOCK = re.compile(r"""strftime_now\s*\(\s*(['"])([^'"]*)\1\s*\)""")
_FIXED_DATE = datetime(2024, 7, 26)  # what Llama 3's template says when it has no clock


@dataclass(frozen=True)
class Template:
    """A prompt: the fixed text that goes before and after each sentence.

    The names of its fields enter the store's key.
    """

    before: str = ""
    after: str = ""
    complete: bool = False
    """Whether it spells out the special tokens, so that the tokeniser must add none."""
    strips: bool = False
    """Whether it drops whitespace around the text."""

    def __str__(self) -> str:
        return repr(self.before + _PLACEHOLDER + self.after)

    def fill(self, tokenizer: Any) -> "Template":
        """Return itself, since unlike `Chat` it needs nothing from the tokeniser."""
        return self


@dataclass(frozen=True)
class Chat:
    """A request for the tokeniser's chat template, with the text as the user's turn."""

    system: str = ""
    options: Mapping[str, Any] = field(default_factory=lambda: {"add_generation_prompt": True})
    structured: bool = False
    """Whether a turn's content is a list of parts, not a string."""

    def __str__(self) -> str:
        return f"chat with the system prompt {self.system!r}" if self.system else "chat"

    def fill(self, tokenizer: Any) -> Template:
        """Return the chat template as a `Template`, by rendering it around a marker.

        It is an error if that does not reproduce the chat template on some sample texts.
        """
        marker, advice = "TEXT-GOES-HERE", "Write the template out: --set template='... {text}'."
        if not tokenizer.chat_template:
            raise LayerprobeError(f"{tokenizer.name_or_path} has no chat template. {advice}")
        samples = [f" {SAMPLE}\n", "", "<'&\">\n\nTwo  {lines}"]
        try:
            marked, *rendered = (self._render(tokenizer, text) for text in (marker, *samples))
        except Exception as error:  # a template may raise anything
            raise LayerprobeError(
                f"The chat template of {tokenizer.name_or_path} failed ({first_line(error)}). "
                + advice
            ) from error
        before, found, after = marked.partition(marker)
        for strips in (False, True):
            expected = [before + (text.strip() if strips else text) + after for text in samples]
            if found and rendered == expected:
                return Template(before, after, True, strips)
        raise LayerprobeError(
            f"The chat template of {tokenizer.name_or_path} alters, repeats or drops the text. "
            + advice
        )

    def _render(self, tokenizer: Any, text: str) -> str:
        """Apply the chat template to `text`, as the user's turn."""
        turns = [("user", text)]
        if self.system:
            turns.insert(0, ("system", self.system))
        return self.render(tokenizer, turns)

    def render(self, tokenizer: Any, turns: Iterable[tuple[str, str]], **options: Any) -> str:
        """Apply the chat template to (role, content) pairs, with a fixed date for today's."""
        messages = [
            {"role": role, "content": [{"type": "text", "text": said}] if self.structured else said}
            for role, said in turns
        ]
        source = _CLOCK.sub(
            lambda call: repr(_FIXED_DATE.strftime(call[2])), tokenizer.get_chat_template()
        )
        if re.search(r"strftime_now\s*\(", source):
            raise ValueError("it depends on today's date")
        return str(
            tokenizer.apply_chat_template(
                messages, chat_template=source, tokenize=False, **{**self.options, **options}
            )
        )


@dataclass(frozen=True)
class Prompt:
    """How a model reads a query, or a document. The names of its fields enter a part's key."""

    template: Template | Chat
    length: int | None = None
    """The most tokens that it reads of one, if that is not its usual limit."""


def parse_template(option: str, name: str = "template") -> Template | Chat | None:
    """Parse the value of the option `name`. For 'auto', return None: the model's own is used."""
    if option.lower() == "auto":
        return None
    if option.lower() == "chat":
        return Chat()
    if option and option.count(_PLACEHOLDER) != 1:
        raise LayerprobeError(
            f"{name} is {option!r}, which must hold {_PLACEHOLDER} exactly once, as in "
            f"{name}='query: {_PLACEHOLDER}'. Also valid: {name}=chat, and {name}= for "
            "no prompt."
        )
    before, _, after = option.partition(_PLACEHOLDER)
    return Template(before, after)


def prompt_length(tokenizer: Any, template: Template) -> int:
    """Count the first tokens that sentence-transformers leaves out with `include_prompt=False`."""
    ids = _ids(tokenizer, template.before, not template.complete) if template.before else []
    if ids and ids[-1] in tokenizer.all_special_ids:
        return len(ids) - 1
    return len(ids)


def template_overhead(tokenizer: Any, template: Template) -> int:
    """Count the special and template tokens that a sentence has even without text."""
    return len(_ids(tokenizer, template.before + template.after, not template.complete))


def _ids(tokenizer: Any, text: str, special: bool) -> list[int]:
    return list(tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])


def _only_calls_backend(tokenizer: Any) -> bool:
    """Return whether a tokeniser's class leaves encoding to transformers, which adds nothing."""
    from transformers import PreTrainedTokenizerFast

    return all(
        getattr(type(tokenizer), name, None) is getattr(PreTrainedTokenizerFast, name, None)
        for name in ("__call__", "_encode_plus", "_convert_encoding")
    )


class TemplateTokenizer(SubwordTokenizer):
    """A tokeniser that encodes template and text as one string.

    Only the text has words, and only it is cut. The template's tokens count as special.
    """

    def __init__(
        self, tokenizer: Any, limit: int | None, template: Template, long: str = "auto"
    ) -> None:
        super().__init__(tokenizer, limit, long)
        self._template = template
        if self.by_segment is not None and not _only_calls_backend(tokenizer):
            self.by_segment = None

    def _tokens_and_words(
        self, texts: Sequence[str], offsets: bool
    ) -> tuple[TokenizedChunk, Strings]:
        return self._in_chunks(texts, offsets)

    def _encode(self, texts: list[str], offsets: bool) -> TokenizedChunk:
        given = texts
        template, fast = self._template, self.tokenizer.is_fast
        texts = [text.strip() for text in given] if template.strips else given
        filled = self._encode_filled([template.before + text + template.after for text in texts])
        ids, lengths, in_text = filled.ids, filled.lengths, ~filled.special
        word = np.full_like(ids, -1)
        if fast:
            starts, ends = filled.characters.T - len(template.before)
            sizes = np.repeat([len(text) for text in texts], lengths)
            # A token that straddles the boundary, such as ' fox' after 'query: ', is the text's.
            in_text &= ((ends > 0) | (starts >= 0)) & (starts < sizes) & (sizes > 0)
            word[in_text] = words_at(texts, starts.clip(0, sizes), lengths)[in_text]
            if offsets:
                stripped = np.repeat(list(map(str.find, given, texts)), lengths)
                characters = (np.stack([starts, ends]).clip(0, sizes) + stripped).T
                return TokenizedChunk(ids, lengths, word, ~in_text, characters.astype(np.int32))
        else:
            self._unmark_template(ids, lengths, in_text)
        return TokenizedChunk(ids, lengths, word, ~in_text)

    def _encode_filled(self, texts: list[str]) -> TokenizedChunk:
        """Tokenise texts that have the template around them, with offsets if there are any."""
        special, fast = not self._template.complete, self.tokenizer.is_fast
        if self.by_segment is not None and (
            found := self.by_segment(texts, offsets=True, special=special)
        ):
            return found[0]
        with self.wrapper_lock:
            return self._through_wrapper(texts, fast, special)

    def _unmark_template(self, ids: Ints, lengths: Ints, in_text: NDArray[np.bool_]) -> None:
        """Clear the template's tokens in the mask `in_text`, for a tokeniser without offsets.

        They are the tokens at each end that the template also gives alone.
        """
        before, after = (
            _ids(self.tokenizer, text, False)
            for text in (self._template.before, self._template.after)
        )
        for start, length in zip(offsets_of(lengths), lengths, strict=False):
            indices = start + np.flatnonzero(in_text[start : start + length])
            for end, expected in ((indices, before), (indices[::-1], after[::-1])):
                for i, number in zip(end, expected, strict=False):
                    if ids[i] != number:
                        break
                    in_text[i] = False
