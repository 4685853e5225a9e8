"""The two English tokenisers that SentEval's data went through: Penn Treebank's and Moses'.

The output must match to the byte, or the files would fail their checksums.
"""

import re
from functools import cache, lru_cache
from typing import Any

_MOSES_FINAL_STOP = re.compile(r"(?<=[^ .])\.$")

_OPENING_QUOTE = re.compile(rb'(?<![^ (\[{<])"')
_MARK = re.compile(rb"\.\.\.|[,;:@#$%&]")
_FINAL_STOP = re.compile(rb"""(?<=[^.])\.[\])}>"']*(?= *\Z)""")
_BRACKET_OR_DASH = re.compile(rb"--|[?!()\[\]{}<>]")
_CLOSING_APOSTROPHE = re.compile(rb"([^'])' ")
_SHORT_CLITIC = re.compile(rb"'[sSmMdD] ")
_CLITICS = b"'ll 're 've n't 'LL 'RE 'VE N'T".split()
_SPACES = re.compile(rb" +")

# Words that count as two, with the length of the first. Only the first letter may be a capital.
_FUSED = [
    (re.compile(b" %s " % word), cut)
    for word, cut in {
        b"[Cc]annot": 3,
        b"[Dd]'ye": 2,
        b"[Gg]imme": 3,
        b"[Gg]onna": 3,
        b"[Gg]otta": 3,
        b"[Ll]emme": 3,
        b"[Mm]ore'n": 4,
        b"'[Tt]is": 2,
        b"'[Tt]was": 2,
        b"[Ww]anna": 3,
    }.items()
]


def treebank(sentence: bytes) -> bytes:
    """Tokenise as SentEval's `tokenizer.sed` does, with a space after every token, even the last.

    The order of the steps matters, as each sees the spaces that earlier ones put in.
    """
    text = _OPENING_QUOTE.sub(b" `` ", sentence)
    # A quote that follows the line's opening one opens too.
    if sentence.startswith(b'""'):
        text = text.replace(b'"', b" `` ", 1)
    for pattern in (_MARK, _FINAL_STOP, _BRACKET_OR_DASH):
        text = pattern.sub(_set_apart, text)
    text = b" %s " % text.replace(b'"', b" '' ")
    if b"'" in text:
        text = _CLOSING_APOSTROPHE.sub(rb"\1 ' ", text)
        text = _SHORT_CLITIC.sub(rb" \g<0>", text)
        for clitic in _CLITICS:
            text = text.replace(clitic + b" ", b" %s " % clitic)
    for pattern, cut in _FUSED:
        # From the right, so that a new space does not move the places still to be cut.
        for start in reversed([match.start() + 1 for match in pattern.finditer(text)]):
            text = text[: start + cut] + b" " + text[start + cut :]
    return _SPACES.sub(b" ", text).lstrip(b" ")


def _set_apart(match: re.Match[bytes]) -> bytes:
    return b" %s " % match[0]


@cache
def _moses_tokenizer() -> Any:
    from sacremoses import MosesTokenizer

    return MosesTokenizer("en")


# The tokeniser is slow, and most sentences occur in several pairs.
@lru_cache(maxsize=4096)
def moses(sentence: bytes, lower: bool = False) -> bytes:
    """Tokenise a UTF-8 sentence as Moses' `tokenizer.perl -no-escape` does."""
    text: str = _moses_tokenizer().tokenize(
        sentence.decode("utf-8", "replace"), escape=False, return_str=True
    )
    # Moses splits the stop off a sentence's last word even if that is an abbreviation ("U.S .").
    # sacremoses does not.
    text = _MOSES_FINAL_STOP.sub(" .", text)
    return (text.lower() if lower else text).encode()
