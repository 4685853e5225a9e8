"""Passing on the warnings that transformers logs while it loads a checkpoint."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from sys import maxsize

from transformers.utils.logging import get_logger, warning_once

Warn = Callable[[str], None]
"""A function that takes a warning, written in whole sentences."""

# We act on the load report ourselves, and generate no text.
_IRRELEVANT = re.compile("LOAD REPORT|generation flags|GenerationMixin")
_MISTRAL_ADVICE = (
    ' To do so here, add "fix_mistral_regex": true to tokenizer_config.json in a copy of the model.'
)


@contextmanager
def forward_warnings(source: str, warn: Warn) -> Iterator[None]:
    """Give `warn` each warning that transformers logs meanwhile, whatever its verbosity."""
    logger, handler = get_logger(), BufferingHandler(maxsize)
    handlers, level, propagate = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.WARNING)
    warning_once.cache_clear()  # or only the first model in a process would get such a warning
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
    messages = [
        record.getMessage() for record in handler.buffer if record.levelno >= logging.WARNING
    ]
    for message in dict.fromkeys(messages):
        if not _IRRELEVANT.search(message):
            text = " ".join(message.split()).rstrip(".")
            advice = _MISTRAL_ADVICE if "fix_mistral_regex=True" in text else ""
            warn(f"While loading {source}, transformers warned: {text}.{advice}")
