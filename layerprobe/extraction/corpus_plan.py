"""Deduplicates and tokenises a corpus, and sorts it by length, which fixes every offset."""

import hashlib
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from layerprobe.core.conversations import ConversationError, from_json
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import SENTENCE, SPANS, TOKENS
from layerprobe.core.prefix_tree import shared_prefix_lengths
from layerprobe.core.ragged import Ints, Spans, Tokenized, counts_in, offsets_of
from layerprobe.encoders.base import Encoder
from layerprobe.extraction.corpus import Corpus
from layerprobe.store.index import optional_arrays
from layerprobe.store.part import Part
from layerprobe.store.text_warnings import doubled_starts


@dataclass(frozen=True)
class CorpusPlan:
    """A text's distinct sentences with their tokens, in the order of computing and storing.

    It fixes every offset in the store before anything is computed.
    """

    text: list[str]
    rows: Ints
    """(rows,) for each input row, its index in `text`."""
    tokenized: Tokenized

    @cached_property
    def offsets(self) -> Ints:
        """(sentences + 1,) where each sentence's tokens begin."""
        return offsets_of(self.tokenized.tokens.lengths)

    @cached_property
    def shared_prefixes(self) -> Ints:
        """(sentences,) how many tokens each sentence begins with that the one before does too."""
        return shared_prefix_lengths(self.tokenized.tokens.ids, self.tokenized.tokens.lengths)

    @cached_property
    def axes(self) -> dict[str, Tokenized]:
        """The text under each token index."""
        text = self.tokenized
        return {TOKENS: text} | {name: text.only(kept) for name, kept in text.subsets.items()}

    @cached_property
    def edges(self) -> dict[str, Ints]:
        """For each axis, (sentences + 1,) where each sentence's rows begin."""
        tokens = {name: offsets_of(text.tokens.lengths) for name, text in self.axes.items()}
        spans = {} if self.tokenized.spans is None else {SPANS: self.tokenized.spans.offsets}
        return {**tokens, **spans, SENTENCE: np.arange(len(self.text) + 1)}

    def summary(self) -> dict[str, object]:
        """Return the attributes of its part. Oddities and coverage are counted by input row."""
        text = self.tokenized
        bare = np.ones(len(text.words.ids), bool)
        bare[text.word_indices()[text.token_word >= 0]] = False
        bare_words = np.where(text.truncated, 0, counts_in(bare, text.words.lengths))
        words = int(text.words.lengths[self.rows].sum())
        fingerprint = hashlib.sha256(self.offsets.tobytes() + text.tokens.ids.tobytes())
        return {
            "rows": len(self.rows),
            "sentences": len(self.text),
            "tokens": len(text.tokens.ids),
            "empty_rows": int(
                (counts_in(~text.special, text.tokens.lengths) == 0)[self.rows].sum()
            ),
            "truncated_rows": int(text.truncated[self.rows].sum()),
            "tokens_read": int(text.tokens.lengths[self.rows].sum()),
            "tokens_lost": 0 if text.lost is None else int(text.lost[self.rows].sum()),
            "words_without_tokens": int(bare_words[self.rows].sum()),
            "doubled_start_rows": int(doubled_starts(text)[self.rows].sum()),
            "coverage": {
                name: 1 - int(unknown[self.rows].sum()) / max(words, 1)
                for name, unknown in text.unknown.items()
            },
            "axes": list(self.axes),
            "tokens_digest": fingerprint.hexdigest()[:20],
            **self._optional_summary(),
        }

    def _optional_summary(self) -> dict[str, object]:
        """Return the attributes that the part of a plain text does not have."""
        flagged = {name: mask[self.rows] for name, mask in self.tokenized.flagged.items()}
        found: dict[str, object] = {name: int(mask.sum()) for name, mask in flagged.items()}
        if firsts := {name: int(mask.argmax()) for name, mask in flagged.items() if mask.any()}:
            found["first_rows"] = firsts
        if names := list(optional_arrays(self.axes)):
            found["optional_index"] = names
        if self.tokenized.prompt_length is not None:
            found["prompt_length"] = self.tokenized.prompt_length
        return found


def _tokenize(corpus: Corpus, texts: list[str], encoder: Encoder) -> Tokenized:
    """Tokenise some of a corpus's rows, as the texts or conversations that they are."""
    if corpus.prompt and encoder.prompt_key(corpus.prompt):
        assert not corpus.is_chat and corpus.spans is None
        return encoder.tokenize_with_prompt(texts, corpus.prompt)
    if not corpus.is_chat:
        tokenize = encoder.tokenize if corpus.spans is None else encoder.tokenize_with_offsets
        return tokenize(texts, corpus.pretokenized)
    try:
        tokenized = encoder.tokenize_chats(list(map(from_json, texts)))
    except ConversationError as error:
        place = corpus.place(corpus.rows.index(texts[error.index]))
        raise LayerprobeError(f"{place}: {error}") from error
    return replace(tokenized, characters=None) if corpus.spans is None else tokenized


def _with_spans(plan: CorpusPlan, corpus: Corpus) -> CorpusPlan:
    """Return the plan with the corpus's spans, if it has any and the tokens have offsets."""
    text = plan.tokenized
    if corpus.spans is None or text.characters is None:
        return plan
    per_row = corpus.spans.shape[1]
    # Each span as (sentence, start, stop). Sorting them puts a sentence's spans together.
    given = np.column_stack([np.repeat(plan.rows, per_row), corpus.spans.reshape(-1, 2)])
    distinct, firsts, numbers = np.unique(given, axis=0, return_index=True, return_inverse=True)
    cut = np.zeros(len(distinct), bool)
    for span in np.flatnonzero(text.truncated[distinct[:, 0]]):
        sentence, start, stop = distinct[span]
        tokens = text.characters[plan.offsets[sentence] : plan.offsets[sentence + 1]]
        cut[span] = _is_cut(corpus.plain.rows[firsts[span] // per_row], start, stop, tokens)
    offsets = np.searchsorted(distinct[:, 0], np.arange(len(plan.text) + 1))
    spans = Spans(offsets, distinct[:, 1:], cut, numbers.reshape(-1, per_row))
    return replace(plan, tokenized=replace(text, spans=spans))


def _is_cut(text: str, start: int, stop: int, tokens: Ints) -> bool:
    """Return whether a span has a character that none of the (tokens, 2) ranges covers.

    Spaces, control characters and accents do not count, since tokenisers may drop them.
    """
    unread = set(range(start, stop))
    for first, last in tokens[(tokens[:, 0] < stop) & (tokens[:, 1] > start)].tolist():
        unread.difference_update(range(first, last))
    return any(unicodedata.category(text[position])[0] not in "ZCM" for position in unread)


def make_plan(corpus: Corpus, encoder: Encoder) -> CorpusPlan:
    """Deduplicate, tokenise and sort a text. For a stateful encoder, only tokenise it.

    The longest sentences come first, so that a lack of memory shows at once. Ties are sorted by
    text, so that the file's order changes nothing and sentences that begin alike are neighbours.
    """
    if encoder.stateful:
        text = list(corpus.rows)
        plan = CorpusPlan(text, np.arange(len(text)), _tokenize(corpus, text, encoder))
        return _with_spans(plan, corpus)
    distinct = sorted(set(corpus.rows))
    tokenized = _tokenize(corpus, distinct, encoder)
    order = np.argsort(-tokenized.tokens.lengths, kind="stable")
    text = [distinct[i] for i in order.tolist()]
    place = dict(zip(text, range(len(text)), strict=True))
    rows = np.fromiter(map(place.__getitem__, corpus.rows), np.int64)
    return _with_spans(CorpusPlan(text, rows, tokenized.reordered(order)), corpus)


def read_plan(part: Part, encoder: Encoder, pretokenized: bool) -> CorpusPlan:
    """Return the plan that a part's index holds. That is far quicker than tokenising again."""
    text, rows = part.index("text").tolist(), part.index("rows")
    summary = part.summary()
    if summary.get("axes", [TOKENS]) == [TOKENS]:
        tokenized = replace(part.tokenized(TOKENS), prompt_length=summary.get("prompt_length"))
        return CorpusPlan(text, rows, tokenized)
    # The index lists a further axis's tokens, but not which of the main ones they are.
    corpus = Corpus("", "", [text[row] for row in rows], pretokenized)
    if (spans := part.spans()) is not None:
        corpus = replace(corpus, spans=spans.characters[spans.rows])
    return make_plan(corpus, encoder)
