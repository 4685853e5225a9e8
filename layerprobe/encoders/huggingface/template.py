"""Prompts and chat templates: fixed text around each sentence."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.ragged import Ints, offsets_of
from layerprobe.encoders.huggingface.tokens import (
    SAMPLE,
    SubwordTokenizer,
    TokenizedChunk,
    flat,
    words_at,
)

_PLACE = "{text}"
_CLOCK = re.compile(r"""strftime_now\s*\(\s*(['"])([^'"]*)\1\s*\)""")
_TODAY = datetime(2024, 7, 26)  # what Llama 3's template says when it has no clock


@dataclass(frozen=True)
class Template:
    """What goes before and after the text."""

    before: str = ""
    after: str = ""
    complete: bool = False
    """It spells out the special tokens, so the tokeniser must add none."""
    strips: bool = False
    """It drops whitespace around the text."""

    def __str__(self) -> str:
        return repr(self.before + _PLACE + self.after)

    def fill(self, tokenizer: Any) -> "Template":
        """It needs nothing from the tokeniser."""
        return self


@dataclass(frozen=True)
class Chat:
    """The tokeniser's chat template, with the text as the user's turn."""

    system: str = ""
    options: Mapping[str, Any] = field(default_factory=lambda: {"add_generation_prompt": True})
    structured: bool = False
    """A turn's content is a list of parts, not a string."""

    def __str__(self) -> str:
        return f"chat with the system prompt {self.system!r}" if self.system else "chat"

    def fill(self, tokenizer: Any) -> Template:
        """Render it once around a marker, so that the text's place in it is known."""
        marker, advice = "TEXT-GOES-HERE", "Write the template out: --set template='... {text}'."
        if not tokenizer.chat_template:
            raise LayerprobeError(f"{tokenizer.name_or_path} has no chat template. {advice}")
        probes = [f" {SAMPLE}\n", "", "<'&\">\n\nTwo  {lines}"]
        try:
            marked, *rendered = (self._render(tokenizer, text) for text in (marker, *probes))
        except Exception as error:  # a template may raise anything
            raise LayerprobeError(
                f"The chat template of {tokenizer.name_or_path} failed ({first_line(error)}). "
                + advice
            ) from error
        before, found, after = marked.partition(marker)
        for strips in (False, True):
            expected = [before + (text.strip() if strips else text) + after for text in probes]
            if found and rendered == expected:
                return Template(before, after, True, strips)
        raise LayerprobeError(
            f"The chat template of {tokenizer.name_or_path} alters, repeats or drops the text. "
            + advice
        )

    def _render(self, tokenizer: Any, text: str) -> str:
        turns = [("system", self.system)] * bool(self.system) + [("user", text)]
        messages = [
            {"role": role, "content": [{"type": "text", "text": said}] if self.structured else said}
            for role, said in turns
        ]
        source = _CLOCK.sub(
            lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template()
        )
        if re.search(r"strftime_now\s*\(", source):
            raise ValueError("it depends on today's date")
        return str(
            tokenizer.apply_chat_template(
                messages, chat_template=source, tokenize=False, **self.options
            )
        )


def parse_template(option: str) -> Template | Chat | None:
    """Read `template=`. None leaves the choice to the model."""
    if option.lower() in ("auto", "chat"):
        return Chat() if option.lower() == "chat" else None
    if option and option.count(_PLACE) != 1:
        raise LayerprobeError(
            f"template is {option!r}, which must hold {_PLACE} exactly once, as in "
            f"template='query: {_PLACE}'. Also valid: template=chat, and template= for no prompt."
        )
    before, _, after = option.partition(_PLACE)
    return Template(before, after)


def prompt_length(tokenizer: Any, template: Template) -> int:
    """The leading tokens that sentence-transformers leaves out under `include_prompt=False`."""
    ids = _ids(tokenizer, template.before, not template.complete) if template.before else []
    return len(ids) - (ids[-1] in tokenizer.all_special_ids) if ids else 0


def overhead(tokenizer: Any, template: Template) -> int:
    """The tokens of a sentence without text."""
    return len(_ids(tokenizer, template.before + template.after, not template.complete))


def _ids(tokenizer: Any, text: str, special: bool) -> list[int]:
    return list(tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])


class TemplateTokenizer(SubwordTokenizer):
    """Tokenises template and text as one string. Only the text has words, and only it is cut."""

    def __init__(
        self, tokenizer: Any, limit: int | None, template: Template, long: str = "auto"
    ) -> None:
        super().__init__(tokenizer, limit, long)
        self._template = template

    def _encode(self, texts: list[str]) -> TokenizedChunk:
        template, fast = self._template, self._tokenizer.is_fast
        texts = [text.strip() for text in texts] if template.strips else texts
        with self._wrapper_lock:
            batch = self._tokenizer(
                [template.before + text + template.after for text in texts],
                add_special_tokens=not template.complete,
                return_special_tokens_mask=True,
                return_offsets_mapping=fast,
                verbose=False,
            )
        ids, lengths = flat(batch["input_ids"]), np.fromiter(map(len, batch["input_ids"]), np.int64)
        own = flat(batch["special_tokens_mask"]) == 0
        word = np.full_like(ids, -1)
        if fast:
            spans = flat(span for row in batch["offset_mapping"] for span in row).reshape(-1, 2)
            starts, ends = spans.T - len(template.before)
            sizes = np.repeat([len(text) for text in texts], lengths)
            # A token that straddles the boundary, such as ' fox' after 'query: ', is the text's.
            own &= ((ends > 0) | (starts >= 0)) & (starts < sizes) & (sizes > 0)
            word[own] = words_at(texts, starts.clip(0, sizes), lengths)[own]
        else:
            self._disown_by_ids(ids, lengths, own)
        return TokenizedChunk(ids, lengths, word, ~own)

    def _disown_by_ids(self, ids: Ints, lengths: Ints, own: NDArray[np.bool_]) -> None:
        """Without offsets, the template's tokens are those at each end that it gives alone too."""
        before, after = (
            _ids(self._tokenizer, text, False)
            for text in (self._template.before, self._template.after)
        )
        for start, length in zip(offsets_of(lengths), lengths, strict=False):
            places = start + np.flatnonzero(own[start : start + length])
            for end, expected in ((places, before), (places[::-1], after[::-1])):
                for place, number in zip(end, expected, strict=False):
                    if ids[place] != number:
                        break
                    own[place] = False
