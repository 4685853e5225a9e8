"""English tokenisation as Moses' `tokenizer.perl -no-escape` does it."""

import re
from functools import cache, lru_cache
from typing import Any

_FINAL_STOP = re.compile(r"(?<=[^ .])\.$")


@cache
def _tokenizer() -> Any:
    from sacremoses import MosesTokenizer

    return MosesTokenizer("en")


# The tokeniser is slow, and most sentences occur in several pairs.
@lru_cache(maxsize=4096)
def moses(sentence: bytes, lower: bool = False) -> bytes:
    """A UTF-8 sentence, with spaces between its tokens."""
    text: str = _tokenizer().tokenize(
        sentence.decode("utf-8", "replace"), escape=False, return_str=True
    )
    # Moses splits the stop off a sentence's last word even if that is an abbreviation ("U.S .").
    # sacremoses does not.
    text = _FINAL_STOP.sub(" .", text)
    return (text.lower() if lower else text).encode()
