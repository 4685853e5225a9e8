"""Tokenising with a Hugging Face tokeniser, in the fastest way that gives exactly its ids."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
from tokenizers import Tokenizer, normalizers

from layerprobe.core.ragged import Strings, Tokenized
from layerprobe.encoders.huggingface.segment_tokenizer import SegmentTokenizer
from layerprobe.encoders.huggingface.segments import segments_of, words_of
from layerprobe.encoders.huggingface.token_arrays import (
    TokenizedChunk,
    encode_with_backend,
    flatten,
    flatten_pairs,
    join_chunks,
)
from layerprobe.encoders.long_texts import within_limit

SAMPLE = "The old owl, however, didn't hunt on Tuesday."
_TEXTS_PER_CALL = 8192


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
        self.by_segment = None if self._backend is None else SegmentTokenizer.of(self._backend)
        """Tokenises each distinct word once. It is None if that might change the tokens."""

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
        whole, words = self._tokens_and_words(texts, offsets)
        tokenized = Tokenized(
            Strings(self.vocabulary, whole.ids, whole.lengths),
            words,
            whole.token_word,
            whole.special,
            np.zeros(len(texts), bool),
            characters=np.where(whole.special[:, None], -1, whole.characters) if offsets else None,
        )
        return within_limit(tokenized, self.limit, self.long)

    def _tokens_and_words(
        self, texts: Sequence[str], offsets: bool
    ) -> tuple[TokenizedChunk, Strings]:
        if self.by_segment is not None and (found := self.by_segment(texts, offsets=offsets)):
            return found
        return self._in_chunks(texts, offsets)

    def _in_chunks(self, texts: Sequence[str], offsets: bool) -> tuple[TokenizedChunk, Strings]:
        """Return the tokens that `_encode` gives, some thousand texts at a time, and the words."""
        calls = (
            list(texts[i : i + _TEXTS_PER_CALL]) for i in range(0, len(texts), _TEXTS_PER_CALL)
        )
        # Rust lets go of the GIL, so it works on one chunk while Python unpacks another.
        with ThreadPoolExecutor(1 if self._backend is None else 2) as threads:
            chunks = threads.map(partial(self._encode, offsets=offsets), calls)
            words, _ = words_of(segments_of(texts))
            return join_chunks(chunks), words

    def _encode(self, texts: list[str], offsets: bool) -> TokenizedChunk:
        if self._backend is None:
            return self._through_wrapper(texts, offsets)
        return encode_with_backend(self._backend, texts, offsets=offsets)

    def _wrapped(self, texts: list[str], offsets: bool = False, special: bool = True) -> Any:
        return self.tokenizer(
            texts,
            add_special_tokens=special,
            padding=False,
            truncation=False,
            verbose=False,
            return_special_tokens_mask=True,
            return_offsets_mapping=offsets,
        )

    def _through_wrapper(
        self, texts: list[str], offsets: bool, special: bool = True
    ) -> TokenizedChunk:
        """Tokenise through transformers. Its Python tokenisers give no offsets, so no words."""
        batch = self._wrapped(texts, offsets, special)
        ids = flatten(batch["input_ids"])
        lengths = np.fromiter(map(len, batch["input_ids"]), np.int64)
        is_special = flatten(batch["special_tokens_mask"]).astype(bool)
        characters = flatten_pairs(batch["offset_mapping"] if offsets else ())
        return TokenizedChunk(ids, lengths, np.full_like(ids, -1), is_special, characters)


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
