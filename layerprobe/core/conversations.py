"""Conversations: checking a list of messages, and writing it as JSON or as plain text."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.messages import warn

ROLES = ("system", "user", "assistant")
_FORM = '{"role": "user", "content": "..."}'


class Message(NamedTuple):
    """One turn of a conversation."""

    role: str
    content: str


Conversation = tuple[Message, ...]


class ConversationError(LayerprobeError):
    """One of the conversations that an encoder was given cannot be tokenised."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index
        """Its position among them, from which the caller can name the row."""


def is_list(value: object) -> bool:
    """Return whether a value is a list, a tuple or, as pandas has them, an array."""
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def read_conversation(messages: Any, place: str) -> Conversation:
    """Check a list of dicts with a role and a content. An error begins with `place`."""
    if not is_list(messages):
        raise LayerprobeError(
            f"{place}: the messages are {messages!r:.60}. Give a list of {_FORM}."
        )
    conversation = []
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping) or not {"role", "content"} <= message.keys():
            raise LayerprobeError(
                f"{place}: message {number} is {message!r:.60}. Write each as {_FORM}."
            )
        role, content = message["role"], message["content"]
        if not isinstance(role, str) or role not in ROLES:
            raise LayerprobeError(
                f"{place}: message {number} has the unknown role {role!r:.30}. "
                f"Use one of {', '.join(ROLES)}."
            )
        if not isinstance(content, str) or content.encode(errors="ignore").decode() != content:
            raise LayerprobeError(
                f"{place}: the content of message {number} is {content!r:.60}, which is not valid "
                "text. Give one string."
            )
        conversation.append(Message(str(role), str(content)))
    return tuple(conversation)


def warn_of_unread_keys(rows: Iterable[Iterable[Mapping[str, Any]]], places: Iterable[str]) -> None:
    """Warn if some rows' messages have more than a role and a content, such as tool calls."""
    first_places: dict[str, str] = {}
    for messages, place in zip(rows, places, strict=True):
        for message in messages:
            for key, value in message.items():
                # Parquet gives every message all the keys that any has, with None for a value.
                if key not in Message._fields and value is not None:
                    first_places.setdefault(repr(key), place)
    if first_places:
        warn(
            f"Only a message's role and content are read, so the model does not see its "
            f"{', '.join(first_places)}. First: {next(iter(first_places.values()))}."
        )


def plain_text(conversation: Conversation) -> str:
    """Return the messages' contents, with a newline between two."""
    return "\n".join(message.content for message in conversation)


def to_json(conversation: Conversation) -> str:
    """Return the one JSON spelling of a conversation, by which it is hashed and stored."""
    return json.dumps([message._asdict() for message in conversation], ensure_ascii=False)


def from_json(text: str) -> Conversation:
    """Return the conversation that `to_json` wrote."""
    return tuple(Message(**message) for message in json.loads(text))
