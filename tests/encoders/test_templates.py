"""Prompts and chat templates, against transformers on the filled-in string."""

import shutil
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, ByT5Tokenizer

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.encoders.huggingface.template import TemplateTokenizer, parse_template
from tests.support.embedding_models import CHAT
from tests.support.models import KINDS, save_transformer
from tests.support.plain_transformer import hidden_states, relative_error


@pytest.fixture(scope="module")
def byte_pairs():
    return AutoTokenizer.from_pretrained("openai-community/gpt2")


@pytest.fixture(scope="module")
def prompted(byte_pairs):
    return TemplateTokenizer(byte_pairs, None, parse_template("Say: {text} now"))


@pytest.fixture
def chat_model(tiny_bert, tmp_path):
    def save(template):
        folder = shutil.copytree(tiny_bert, tmp_path / "chat")
        tokenizer = AutoTokenizer.from_pretrained(folder, cls_token="[CLS]", sep_token="[SEP]")
        tokenizer.chat_template = template
        tokenizer.save_pretrained(folder)
        return folder

    return save


def shown(sentence):
    """Tokens, the template's in angle brackets."""
    pairs = zip(sentence.tokens, sentence.special, strict=True)
    return " ".join(f"<{token}>" if special else token for token, special in pairs)


def test_values_are_those_of_the_filled_in_string(tiny_bert, sentences, capsys):
    text = [*sentences[:8], "", "{text} {0} {", "}}"]
    store = layerprobe.extract(f'{tiny_bert}@template={{q}} : "{{text}}" is', text, dtype="float32")
    assert "1 row(s) are empty" in capsys.readouterr().err
    for row, layers in enumerate(hidden_states(tiny_bert, ['{q} : "' + t + '" is' for t in text])):
        assert relative_error(store.sentence(row, 3).values, layers[3]) < 1e-4
        assert store.sentence(row, 3).words == text[row].split()


def test_only_the_text_has_words_and_only_it_is_cut(tiny_bert, capsys):
    options = {"template": "q : {text} !", "max_length": 8}
    store = layerprobe.extract(tiny_bert, ["a b-c d", "a b c"], options=options)
    assert "1 row(s) were truncated" in capsys.readouterr().err
    assert shown(store.sentence(0, 0)) == "<[CLS]> <q> <:> a b - <!> <[SEP]>"
    assert store.sentence(0, 0).token_word.tolist() == [-1, -1, -1, 0, 1, 1, -1, -1]
    expected = hidden_states(tiny_bert, ["q : a b - !"])[0][3][3:6].mean(0)
    assert relative_error(store.pool(3, "mean", special_tokens="drop")[0], expected) < 1e-3


def test_a_tokenizer_that_cuts_on_the_left_keeps_the_prompt(tiny_bert):
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert, truncation_side="left")
    found = TemplateTokenizer(tokenizer, 5, parse_template("q {text}"))(["a b c d"])
    assert tokenizer.convert_ids_to_tokens(found.tokens.ids.tolist())[1:-1] == ["q", "c", "d"]
    assert found.token_word.tolist() == [-1, -1, 2, 3, -1]


def test_a_token_that_takes_the_prompts_space_belongs_to_the_text(byte_pairs):
    found = TemplateTokenizer(byte_pairs, None, parse_template("query: {text} =>"))(["fox saw"])
    assert found.tokens.ids.tolist() == byte_pairs("query: fox saw =>")["input_ids"]
    assert found.token_word.tolist() == [-1, -1, 0, 1, -1]


@given(st.lists(st.lists(st.text("ab{}é🙂.", min_size=1, max_size=5), max_size=4), min_size=1))
def test_each_words_tokens_spell_it(byte_pairs, prompted, words):
    found, start = prompted([" ".join(row) for row in words]), 0
    assert (found.special == (found.token_word < 0)).all()
    for row, length in zip(words, found.tokens.lengths, strict=True):
        ids, owner = (part[start : start + length] for part in (found.tokens.ids, found.token_word))
        assert [byte_pairs.decode(ids[owner == i]).strip() for i in range(len(row))] == row
        start += length


def test_a_tokenizer_without_offsets_marks_the_template_too(tmp_path):
    folder = save_transformer(tmp_path / "m", "t5", ByT5Tokenizer(), **KINDS["t5"])
    store = layerprobe.extract(
        folder, ["q:!xy"], options={"template": "q:{text}!", "max_length": 7}
    )
    assert shown(store.sentence(0, 0)) == "<q> <:> q : ! <!> <</s>>"


@pytest.mark.parametrize("template", [CHAT, CHAT.replace("content", "content | trim")])
def test_chat_gives_the_ids_of_apply_chat_template(template, chat_model):
    folder, text = chat_model(template), ["a b", " {{ c }}\n", ""]
    store = layerprobe.extract(f"{folder}@template=chat", text)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for row, said in enumerate(text):
        turn = [{"role": "user", "content": said}]
        ids = tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
        assert store.sentence(row, 0).tokens == tokenizer.convert_ids_to_tokens(ids)
    sentence = store.sentence(0, 0)
    assert sentence.tokens.count("[CLS]") == 1
    assert [token for token in shown(sentence).split() if token[0] != "<"] == ["a", "b"]


def test_chat_does_not_know_todays_date(chat_model):
    folder = chat_model("{{ strftime_now('%Y') }} " + CHAT)
    tokens = layerprobe.extract(f"{folder}@template=chat", ["a"]).sentence(0, 0).tokens
    assert "".join(tokens[:4]).replace("#", "") == "2024" != str(date.today().year)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (CHAT.replace("content", "content | upper"), "alters, repeats or drops"),
        (CHAT + CHAT, "alters, repeats or drops"),
        ("{% set f = '%Y' %}{{ strftime_now(f) }}" + CHAT, "today's date"),
        ("no turns", "alters, repeats or drops"),
        ("{{ raise_exception('needs a system turn') }}", "failed .needs a system turn"),
    ],
)
def test_a_chat_template_that_hides_the_text_is_refused(template, message, chat_model):
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.extract(f"{chat_model(template)}@template=chat", ["a"])


def test_each_template_has_its_own_store(tiny_bert):
    plain, empty, bare, before, after = (
        layerprobe.extract(tiny_bert, ["a"], options={"template": template}).path
        for template in ("auto", "", "{text}", "q{text}", "{text}q")
    )
    assert plain == empty == bare
    assert len({plain, before, after}) == 3
