"""Tokenising conversations with a model's chat template, and giving each token its turn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.conversations import Conversation, ConversationError, plain_text
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.ragged import Ints, Strings, Tokenized, counts_in, offsets_of
from layerprobe.encoders.huggingface.template import Chat, Template
from layerprobe.encoders.huggingface.token_arrays import words_at
from layerprobe.encoders.huggingface.tokens import SubwordTokenizer
from layerprobe.encoders.huggingface.turns import TurnFinder, TurnRange, is_altered
from layerprobe.encoders.long_texts import within_limit

_CONVERSATIONS_PER_CALL = 1024


class _ChatTokens(NamedTuple):
    """One conversation's tokens. The arrays are as in `Tokenized`."""

    ids: Ints
    turn: Ints
    characters: Ints
    is_altered: bool


class ChatTokenizer:
    """Gives the ids of `apply_chat_template`, with the turn that each token belongs to.

    A generation prompt follows unless the last turn is the assistant's. `label` names the model in
    messages, and `template` is its option of that name.
    """

    def __init__(self, subwords: SubwordTokenizer, label: str, template: Template | Chat) -> None:
        self._subwords, self._tokenizer, self._label = subwords, subwords.tokenizer, label
        if not getattr(self._tokenizer, "chat_template", None):
            raise LayerprobeError(
                f"{label} has no chat template, so it cannot read conversations. Use a chat "
                "model, or write each conversation out in a text column."
            )
        if not self._tokenizer.is_fast:
            raise LayerprobeError(
                f"The tokeniser of {label} gives no character offsets, so its tokens cannot be "
                "tied to the turns of a conversation. Use a model with a tokenizer.json."
            )
        if isinstance(template, Template) and template != Template():
            raise LayerprobeError(
                f"{label} has the template {template}, but a conversation is rendered by the "
                "model's chat template. Use --set template=chat."
            )
        self._chat = template if isinstance(template, Chat) else Chat()
        self._find_turns = TurnFinder(self._render)
        added = self._tokenizer.added_tokens_decoder
        self._control_ids = [
            number
            for number, token in added.items()
            if token.special and number != self._tokenizer.unk_token_id
        ]

    def __call__(self, conversations: Sequence[Conversation]) -> Tokenized:
        """Tokenise `conversations`, within the limit. Words are those of their `plain_text`."""
        rows: list[_ChatTokens] = []
        for first in range(0, len(conversations), _CONVERSATIONS_PER_CALL):
            rows += self._encode(conversations[first : first + _CONVERSATIONS_PER_CALL], first)
        ids = np.concatenate([row.ids for row in rows])
        turn = np.concatenate([row.turn for row in rows])
        characters = np.concatenate([row.characters for row in rows])
        lengths = np.array([len(row.ids) for row in rows], np.int64)
        texts = list(map(plain_text, conversations))
        starts = characters[:, 0]
        token_word = np.where(starts < 0, -1, words_at(texts, starts.clip(0), lengths))
        spells_control = counts_in(np.isin(ids, self._control_ids) & (turn >= 0), lengths) > 0
        self._check_control_tokens(spells_control)
        whole = Tokenized(
            Strings(self._subwords.vocabulary, ids, lengths),
            Strings.of(map(str.split, texts)),
            token_word.astype(np.int32),
            # With no token special yet, the cut is a plain one. Keeping the template's two ends
            # would put the rest of one turn under the heading of another.
            np.zeros(len(ids), bool),
            np.zeros(len(rows), bool),
            turn=turn,
            characters=characters,
            roles=Strings.of([message.role for message in turns] for turns in conversations),
            flagged={
                "altered_rows": np.array([row.is_altered for row in rows]),
                "control_token_rows": spells_control,
            },
        )
        cut = within_limit(whole, self._subwords.limit, self._subwords.long)
        assert cut.turn is not None
        return replace(cut, special=cut.turn < 0)

    def _check_control_tokens(self, spells_control: NDArray[np.bool_]) -> None:
        """Raise where transformers would escape a special token, for which it gives no offsets."""
        if spells_control.any() and getattr(self._tokenizer, "sanitize_control_tokens", False):
            raise ConversationError(
                int(spells_control.argmax()),
                f"a message spells out a special token, which the tokeniser of {self._label} "
                "escapes in a way that hides the turns. Take it out of the message.",
            )

    def _render(self, conversation: Conversation) -> str:
        prompts = conversation[-1].role != "assistant"
        return self._chat.render(self._tokenizer, conversation, add_generation_prompt=prompts)

    def _encode(self, conversations: Sequence[Conversation], first: int) -> list[_ChatTokens]:
        """Render and tokenise some conversations, which are numbered from `first` in errors."""
        texts = []
        for index, conversation in enumerate(conversations, first):
            try:
                texts.append(self._render(conversation))
            except Exception as error:  # a template may raise anything
                raise ConversationError(
                    index,
                    f"the chat template of {self._label} failed on this conversation "
                    f"({first_line(error)}). Change its turns, or use another model.",
                ) from error
        with self._subwords.wrapper_lock:
            batch = self._tokenizer(
                texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )
        return list(
            map(self._align, conversations, texts, batch["input_ids"], batch["offset_mapping"])
        )

    def _align(
        self, conversation: Conversation, text: str, ids: list[int], offsets: Any
    ) -> _ChatTokens:
        """Give each token the turn whose content it overlaps in the rendered `text`."""
        ranges = self._find_turns(conversation, text)
        bounds = np.array(offsets, np.int32).reshape(-1, 2)
        for i in np.flatnonzero(np.isin(ids, self._control_ids)):
            # Such a token may swallow whitespace, which must not tie it to the message beside it.
            piece = text[bounds[i, 0] : bounds[i, 1]]
            bounds[i] += len(piece) - len(piece.lstrip()), len(piece.rstrip()) - len(piece)
        table = np.array([TurnRange(-1, -1, -1, -1), *ranges], np.int32)
        # For each token, the last range that starts before the token ends.
        start, stop, turn, offset = table[np.searchsorted(table[:, 0], bounds[:, 1]) - 1].T
        inside = bounds[:, 0] < stop
        turn_starts = offsets_of([len(message.content) + 1 for message in conversation])
        shift = turn_starts[turn] + offset - start
        characters = bounds.clip(start[:, None], stop[:, None]) + shift[:, None]
        characters[~inside | (offset < 0)] = -1
        return _ChatTokens(
            np.array(ids, np.int32),
            np.where(inside, turn, -1),
            characters.astype(np.int32),
            is_altered(conversation, text, ranges),
        )
