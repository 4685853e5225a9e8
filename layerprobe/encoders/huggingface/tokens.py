"""Tokenising with a Hugging Face tokeniser, and aligning tokens with words by their offsets."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from itertools import chain
from operator import itemgetter
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, normalizers

from layerprobe.core.ragged import Ints, Strings, Tokenized, offsets_of
from layerprobe.encoders.long_texts import within_limit

SAMPLE = "The old owl, however, didn't hunt on Tuesday."
_TEXTS_PER_CALL = 8192


class TokenizedChunk(NamedTuple):
    """The arrays of a `Tokenized` for some of its sentences.

    `lengths` is (sentences,), `characters` is (tokens, 2), and the others are (tokens,).
    """

    ids: Ints
    lengths: Ints
    token_word: Ints
    special: NDArray[np.bool_]
    characters: Ints = np.empty((0, 2), np.int32)
    """Empty unless they were asked for, and the tokeniser gives them."""


class SubwordTokenizer:
    """A wrapper for a Hugging Face tokeniser, which also finds each token's word.

    By default it gives the ids of `tokenizer(text, truncation=True, max_length=limit)`.
    """

    def __init__(self, tokenizer: Any, limit: int | None, long: str = "auto") -> None:
        self.tokenizer, self.limit = tokenizer, limit
        usual = "tail" if tokenizer.truncation_side == "left" else "head"
        self.long = usual if long == "auto" else long
        self.wrapper_lock = Lock()  # each call of the wrapper changes its settings
        self._backend = None
        if tokenizer.is_fast:
            # The Rust tokeniser alone is several times faster, unless the wrapper adds something.
            expected = self._wrapped([SAMPLE])["input_ids"][0]
            backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
            backend.encode_special_tokens = tokenizer.backend_tokenizer.encode_special_tokens
            if backend.encode(SAMPLE).ids == expected:
                self._backend = backend

    @cached_property
    def vocabulary(self) -> list[str]:
        """Each id's token."""
        by_id = {number: token for token, number in self.tokenizer.get_vocab().items()}
        return [by_id.get(number, "") for number in range(max(by_id) + 1)]

    def __call__(self, texts: Sequence[str], *, offsets: bool = False) -> Tokenized:
        """Tokenise `texts`, within the limit. Words are what whitespace separates.

        With `offsets`, tokens get their `characters`, unless the tokeniser is written in Python.
        """
        offsets = offsets and self.tokenizer.is_fast
        calls = (
            list(texts[i : i + _TEXTS_PER_CALL]) for i in range(0, len(texts), _TEXTS_PER_CALL)
        )
        # Rust lets go of the GIL, so it works on one piece while Python unpacks another.
        with ThreadPoolExecutor(1 if self._backend is None else 2) as threads:
            encoded = threads.map(partial(self._encode, offsets=offsets), calls)
            words, pieces = Strings.of(map(str.split, texts)), list(encoded)
        whole = TokenizedChunk(*map(np.concatenate, zip(*pieces, strict=True)))
        tokenized = Tokenized(
            Strings(self.vocabulary, whole.ids, whole.lengths),
            words,
            whole.token_word,
            whole.special,
            np.zeros(len(texts), bool),
            characters=np.where(whole.special[:, None], -1, whole.characters) if offsets else None,
        )
        return within_limit(tokenized, self.limit, self.long)

    def _encode(self, texts: list[str], offsets: bool) -> TokenizedChunk:
        if self._backend is None:
            return self._through_wrapper(texts, offsets)
        return self._through_backend(texts, offsets)

    def _wrapped(self, texts: list[str], offsets: bool = False) -> Any:
        return self.tokenizer(
            texts,
            padding=False,
            truncation=False,
            verbose=False,
            return_special_tokens_mask=True,
            return_offsets_mapping=offsets,
        )

    def _through_backend(self, texts: list[str], offsets: bool) -> TokenizedChunk:
        """Tokenise with the Rust tokeniser alone, whose offsets give each token's word."""
        assert self._backend is not None
        encodings = self._backend.encode_batch(texts)
        lengths = np.fromiter(map(len, encodings), np.int64)
        special = flatten(encoding.special_tokens_mask for encoding in encodings).astype(bool)
        starts = flatten(map(itemgetter(0), encoding.offsets) for encoding in encodings)
        token_word = np.where(special, -1, words_at(texts, starts, lengths)).astype(np.int32)
        ids = flatten(encoding.ids for encoding in encodings)
        chunk = TokenizedChunk(ids, lengths, token_word, special)
        if not offsets:
            return chunk
        return chunk._replace(characters=flatten_pairs(encoding.offsets for encoding in encodings))

    def _through_wrapper(self, texts: list[str], offsets: bool) -> TokenizedChunk:
        """Tokenise through transformers. Its Python tokenisers give no offsets, so no words."""
        batch = self._wrapped(texts, offsets)
        ids = flatten(batch["input_ids"])
        lengths = np.fromiter(map(len, batch["input_ids"]), np.int64)
        special = flatten(batch["special_tokens_mask"]).astype(bool)
        characters = flatten_pairs(batch["offset_mapping"] if offsets else ())
        return TokenizedChunk(ids, lengths, np.full_like(ids, -1), special, characters)


def lower_case(tokenizer: Any) -> bool:
    """Make `tokenizer` lower-case its input, as sentence-transformers does, keeping offsets.

    Return False if it cannot.
    """
    if not tokenizer.is_fast:
        getattr(tokenizer, "basic_tokenizer", tokenizer).do_lower_case = True
        return bool(tokenizer.tokenize(SAMPLE) == tokenizer.tokenize(SAMPLE.lower()))
    backend = tokenizer.backend_tokenizer
    if backend.normalizer is None:
        backend.normalizer = normalizers.Lowercase()
    elif b'"Lowercase"' not in backend.normalizer.__getstate__():
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), backend.normalizer])
    return True


def flatten(lists: Iterable[Iterable[int]]) -> NDArray[np.int32]:
    """Concatenate lists of numbers into one array."""
    return np.fromiter(chain.from_iterable(lists), np.int32)


def flatten_pairs(lists: Iterable[Iterable[tuple[int, int]]]) -> NDArray[np.int32]:
    """Concatenate lists of pairs of numbers into one (pairs, 2) array."""
    return flatten(chain.from_iterable(lists)).reshape(-1, 2)


@cache
def _is_space() -> NDArray[np.bool_]:
    """Return whether each code point is whitespace, up to just past the last that is."""
    return np.array([chr(point).isspace() for point in range(0x3002)])


def words_at(texts: Sequence[str], starts: Ints, lengths: Ints) -> Ints:
    """Return for each token the word at its first character, or else the next word, or else -1.

    `starts` (tokens,) are character offsets within each text, and `lengths` (texts,) count its
    tokens. The result is (tokens,), with words numbered within each text.
    """
    points = np.frombuffer((" ".join(texts) + " ").encode("utf-32-le"), np.uint32)
    space = _is_space().take(points, mode="clip")
    ends_before = offsets_of(np.concatenate([[False], space[1:] & ~space[:-1]]))[1:]
    bounds = offsets_of([len(text) + 1 for text in texts])
    first, last = ends_before[bounds[:-1]], ends_before[bounds[1:] - 1]
    word = ends_before[np.repeat(bounds[:-1], lengths) + starts]
    return np.where(word < np.repeat(last, lengths), word - np.repeat(first, lengths), -1)
