"""Tokenising each distinct word once gives what the tokeniser gives for whole texts."""

from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from layerprobe.encoders.huggingface import segment_tokenizer, segments
from layerprobe.encoders.huggingface.separability import _WORD_PATTERNS, is_separable
from layerprobe.encoders.huggingface.template import Template, TemplateTokenizer
from layerprobe.encoders.huggingface.tokens import SubwordTokenizer

SPACES = [*" \t\n\r\x0b\x1c\x1f\x85\xa0\u1680\u2000\u2009\u2028\u202f\u205f\u3000", "  ", "\r\n"]
ODD = [*"\x00\x01\x7f\xad\u180e\u200b\u200d\ufeff\ufffd\u0301\u0323\u0345\u0600"]
ODD += [*"¨İßǅﬁ㈱½▁Ġ中文한🙂"]
WORDS = ["a", "b", "owl", "New", "York", "ΟΔΟΣ", "Σ", "e\u0301", "'s", "'", ".", "?!", "1", "2345"]
SPECIAL = ["[CLS]", "[MASK]", "[UNK]", "<s>", "</s>", "<mask>", "<|endoftext|>", "<x>", "x" * 101]
FRAGMENT = st.one_of(
    st.just(" "),
    st.sampled_from(SPACES),
    st.sampled_from(ODD),
    st.sampled_from(WORDS),
    st.sampled_from(SPECIAL),
    st.characters(codec="utf-8"),
)
TEXTS = st.lists(st.lists(FRAGMENT, max_size=12).map("".join), min_size=1, max_size=8)
# Each odd character and each kind of whitespace, on both sides of a space.
AROUND_SPACES = [f"a{x} {x} {x}b {x}  a {x}" for x in [*SPACES, *ODD, *WORDS]]


def built(pre_tokenizer, normalizer=None, processor=None, added=(), **model):
    """A BPE that has learnt from hostile text, so that it merges whatever it is allowed to."""
    backend = Tokenizer(models.BPE(unk_token="[UNK]", **model))
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=["[UNK]", "<s>", "</s>"], show_progress=False
    )
    backend.train_from_iterator([*AROUND_SPACES, "New York a b"], trainer)
    backend.post_processor = processor
    backend.add_tokens(list(added))
    return PreTrainedTokenizerFast(tokenizer_object=backend)


def byte_level(**options):
    return pre.ByteLevel(**{"add_prefix_space": False, **options})


def after_pattern(pattern):
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), byte_level(use_regex=False)])


def framed(single):
    return processors.TemplateProcessing(single, special_tokens=[("<s>", 1), ("</s>", 2)])


def pretrained(name):
    return lambda: AutoTokenizer.from_pretrained(name)


SEPARABLE = {
    "bert": pretrained("sentence-transformers/all-MiniLM-L6-v2"),
    "roberta": pretrained("FacebookAI/roberta-base"),
    "cased bert": lambda: built(
        pre.BertPreTokenizer(), normalizers.BertNormalizer(lowercase=False)
    ),
    "compatibility forms": lambda: built(
        pre.Whitespace(),
        normalizers.Sequence([normalizers.Nmt(), normalizers.NFKD(), normalizers.StripAccents()]),
        framed("<s> <s> $A </s>"),
    ),
    "words, then metaspace": lambda: built(
        pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
        normalizers.NFKC(),
        framed("$A </s>"),
    ),
    "metaspace": lambda: built(pre.Metaspace(prepend_scheme="first"), normalizers.NFD()),
    "prefix space": lambda: built(byte_level(add_prefix_space=True), normalizers.Lowercase()),
    "digits": lambda: built(pre.Sequence([pre.Digits(True), byte_level()])),
    "added whitespace": lambda: built(
        byte_level(),
        normalizers.NFC(),
        processors.Sequence([processors.ByteLevel(add_prefix_space=False), framed("<s> $A")]),
        ["  ", "   ", "\n", " owl"],
    ),
    "added tokens that strip": lambda: built(
        byte_level(),
        added=[AddedToken("<x>", rstrip=True), AddedToken(" York", single_word=True)],
    ),
    "tokens trimmed to nothing": lambda: built(
        pre.WhitespaceSplit(), processor=processors.ByteLevel(add_prefix_space=False)
    ),
    "stripping past dropped characters": lambda: built(
        pre.BertPreTokenizer(), normalizers.BertNormalizer(), added=[AddedToken("<x>", lstrip=True)]
    ),
    **{
        f"pattern {number}": lambda pattern=pattern: built(
            after_pattern(pattern), normalizers.NFC()
        )
        for number, pattern in enumerate(sorted(_WORD_PATTERNS))
    },
}
INSEPARABLE = {
    "t5": pretrained("google-t5/t5-small"),
    "no pre-tokeniser": lambda: built(None),
    "unsplit metaspace": lambda: built(pre.Metaspace(split=False)),
    "unsplit bytes": lambda: built(byte_level(use_regex=False)),
    "first word marked": lambda: built(
        pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")])
    ),
    "unknown pattern": lambda: built(after_pattern(r"\S+ ?\S*|\s")),
    "stripped": lambda: built(byte_level(), normalizers.Strip()),
    "replaced": lambda: built(pre.Whitespace(), normalizers.Replace("a b", "owl")),
    "bytes of cleaned text": lambda: built(byte_level(), normalizers.BertNormalizer()),
    "added phrase": lambda: built(byte_level(), added=["New York"]),
    "added phrase, once normalised": lambda: built(
        pre.Whitespace(), normalizers.NFKC(), added=["New\xa0York"]
    ),
    "text twice": lambda: built(pre.Whitespace(), processor=framed("$A </s> $A")),
    "first offset untrimmed": lambda: built(
        byte_level(), processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    ),
}
TOKENIZERS = SEPARABLE | INSEPARABLE
TEMPLATES = [Template("query: "), Template("<s>a\n", " b</s>", True, True), Template("a", "b")]


@cache
def tokenizer_of(name):
    return TOKENIZERS[name]()


@cache
def ours(name, limit=None):
    return SubwordTokenizer(tokenizer_of(name), limit)


def rows_of(values, lengths):
    return [row.tolist() for row in np.split(values, np.cumsum(lengths)[:-1])]


def word_at(text, start):
    """The word at a character, or else the next one."""
    rest = text[start:].split()
    return len(text.split()) - len(rest) if rest else -1


def assert_equals_transformers(name, texts):
    expected = tokenizer_of(name)(
        texts, return_special_tokens_mask=True, return_offsets_mapping=True, verbose=False
    )
    plain, found = ours(name)(texts), ours(name)(texts, offsets=True)
    masks, lengths = expected["special_tokens_mask"], found.tokens.lengths
    characters = [
        [[-1, -1] if special else list(pair) for special, pair in zip(mask, pairs, strict=True)]
        for mask, pairs in zip(masks, expected["offset_mapping"], strict=True)
    ]
    assert rows_of(found.characters, lengths) == characters
    words = [
        [-1 if start < 0 else word_at(text, start) for start, _ in pairs]
        for text, pairs in zip(texts, characters, strict=True)
    ]
    distinct = list(dict.fromkeys(word for text in texts for word in text.split()))
    for result in (plain, found):
        assert rows_of(result.tokens.ids, result.tokens.lengths) == expected["input_ids"]
        assert rows_of(result.special, lengths) == masks
        assert rows_of(result.token_word, lengths) == words
        assert result.words.vocabulary == distinct
        numbers = rows_of(result.words.ids, result.words.lengths)
        assert [[distinct[i] for i in row] for row in numbers] == [text.split() for text in texts]
        # A store's digest of the tokens, and its index, depend on the types.
        arrays = (result.tokens.ids, result.token_word, result.words.ids)
        assert {array.dtype for array in arrays} == {np.dtype(np.int32)}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_tokens_words_and_offsets_are_those_of_whole_texts(name):
    for texts in (
        AROUND_SPACES,
        ["", " ", "a", "", " a ", "New York", "a b", "ΟΔΟΣ ΟΔΟΣ Σ"],
        [""],
        ["a Ġ b", "b b Ġ"],
        ["a <x> b", "a \x00 <x>", "a York", "a <mask>"],
        [f"a {token} b{token}  {token}" for token in SPECIAL if "mask" not in token],
    ):
        assert_equals_transformers(name, texts)


@settings(max_examples=20)
@given(TEXTS)
def test_any_text_has_the_tokens_that_it_has_whole(texts):
    for name in SEPARABLE:
        assert_equals_transformers(name, texts)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_pipeline_decides_whether_words_are_tokenised_apart(name):
    assert is_separable(ours(name)._backend) == (name in SEPARABLE)
    if name in SEPARABLE:
        assert ours(name).by_segment(["a b"], offsets=False) is not None


def test_a_tokeniser_with_dropout_is_given_whole_texts():
    assert not is_separable(built(pre.Whitespace(), dropout=0.1).backend_tokenizer)


def test_texts_may_span_many_blocks(monkeypatch):
    monkeypatch.setattr(segments, "_TEXTS_PER_CUT", 3)
    monkeypatch.setattr(segment_tokenizer, "_TEXTS_PER_JOIN", 4)
    monkeypatch.setattr(segment_tokenizer, "_SEGMENTS_PER_CALL", 5)
    monkeypatch.setattr(segment_tokenizer, "_SEGMENTS_PER_LINE", 3)
    assert_equals_transformers("roberta", ["", "", "", *AROUND_SPACES, "", "", ""])


@settings(max_examples=12)
@given(TEXTS)
def test_long_texts_are_cut_as_the_tokeniser_cuts_them(texts):
    tokenizer, found = tokenizer_of("bert"), ours("bert", 5)(texts)
    expected = tokenizer(texts, truncation=True, max_length=5)["input_ids"]
    assert rows_of(found.tokens.ids, found.tokens.lengths) == expected
    assert found.truncated.tolist() == [len(ids) > 5 for ids in tokenizer(texts)["input_ids"]]


@cache
def templated(name, template):
    """The tokeniser of a template, and its twin that gives whole texts to transformers."""
    fast, whole = (TemplateTokenizer(tokenizer_of(name), None, template) for _ in range(2))
    assert fast.by_segment is not None
    whole.by_segment = None
    return fast, whole


@pytest.mark.parametrize("name", ["cased bert", "added whitespace", "metaspace"])
@pytest.mark.parametrize("template", TEMPLATES, ids=str)
@settings(max_examples=5)
@given(TEXTS)
@example([*AROUND_SPACES, ""])
def test_a_template_is_tokenised_with_its_text(name, template, texts):
    found, whole = (tokenize(texts, offsets=True) for tokenize in templated(name, template))
    inner = [text.strip() for text in texts] if template.strips else texts
    filled = [template.before + text + template.after for text in inner]
    expected = tokenizer_of(name)(filled, add_special_tokens=not template.complete)["input_ids"]
    assert rows_of(found.tokens.ids, found.tokens.lengths) == expected
    for field in ("special", "token_word", "characters"):
        np.testing.assert_array_equal(getattr(found, field), getattr(whole, field))


def test_a_template_goes_through_a_class_that_rewrites_some_texts():
    class Rewriting(PreTrainedTokenizerFast):
        def __call__(self, texts, **options):
            return super().__call__([text.replace("1", "b") for text in texts], **options)

    tokenizer = Rewriting(tokenizer_object=tokenizer_of("cased bert").backend_tokenizer)
    found = TemplateTokenizer(tokenizer, None, Template("a "))(["1"])
    assert found.tokens.ids.tolist() == tokenizer.convert_tokens_to_ids(["a", "b"])
