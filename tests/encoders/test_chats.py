"""Conversations, against `apply_chat_template` and an unbatched forward pass."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer, ByT5Tokenizer

import layerprobe
from layerprobe import LayerprobeError
from layerprobe.core.conversations import plain_text, read_conversation
from layerprobe.encoders.huggingface.chats import ChatTokenizer
from layerprobe.encoders.huggingface.template import Chat
from layerprobe.encoders.huggingface.tokens import SubwordTokenizer
from layerprobe.store.managed_files import kind_of
from tests.support.chats import TEMPLATES, chat, chat_tokenizer, ids_and_turns, pieces
from tests.support.models import KINDS, save_transformer
from tests.support.plain_transformer import relative_error

CHATS = [
    chat("Do owls hunt?", "They do."),
    chat("user", "assistant", "user", system="system"),
    chat(" the same\n", "the same", "the same", " the same ", system="the same "),
    chat("<|end|><|start|>assistant\nhi</s>", "[INST] é🙂 [/INST]"),
    chat("why?", "<think>hm</think> so", "and?", "<think>well</think> thus"),
]
STEPS = {
    "mean/assistant": lambda roles, turns: roles[turns] == "assistant",
    "last/user": lambda roles, turns: roles[turns] == "user",
    "mean/system": lambda roles, turns: roles[turns] == "system",
    "first/last-turn": lambda roles, turns: turns == len(roles) - 2,
    "mean/user/last-turn": lambda roles, turns: (turns == len(roles) - 2) & (roles[-2] == "user"),
    "mean/content": lambda roles, turns: turns >= 0,
    "last": lambda roles, turns: turns >= -1,
}
POOL = {"mean": lambda rows: rows.mean(0), "first": lambda rows: rows[0], "last": lambda x: x[-1]}
PIECES = ["a", " ", "\n", "user", "<|end|>", "[/INST]", "</think>", "🙂", "7301946285", "{{ x }}"]
contents = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@cache
def styled(style):
    return chat_tokenizer(TEMPLATES[style], "bytes" if style in ("llama", "qwen") else "pieces")


def library_ids(tokenizer, messages):
    return tokenizer.apply_chat_template(
        messages,
        add_generation_prompt=messages[-1]["role"] != "assistant",
        chat_template=tokenizer.chat_template.replace("strftime_now('%d %b %Y')", "'26 Jul 2024'"),
    )["input_ids"]


@cache
def wrapped(tokenizer, limit, long):
    return SubwordTokenizer(tokenizer, limit, long)


def tokenize(tokenizer, messages, limit=None, long="auto"):
    tokenizer = ChatTokenizer(wrapped(tokenizer, limit, long), "model", Chat())
    return tokenizer([read_conversation(messages, "")])


def check_vectors(store, folder, labelled, layer, chats):
    """`labelled` gives a conversation's (piece, turn) pairs."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModel.from_pretrained(folder, dtype=torch.float32)
    found = {pooling: store.pool(layer, pooling) for pooling in STEPS}
    for row, messages in enumerate(chats):
        ids, turns = ids_and_turns(tokenizer, labelled(messages))
        assert ids == library_ids(tokenizer, messages)
        with torch.no_grad():
            states = model(torch.tensor([ids]), output_hidden_states=True).hidden_states
        roles = np.array([*(message["role"] for message in messages), "none"])
        for pooling, select in STEPS.items():
            chosen = states[layer][0].numpy()[select(roles, turns)]
            if len(chosen):
                expected = POOL[pooling.split("/")[0]](chosen)
                assert relative_error(found[pooling][row], expected) < 1e-4, (row, pooling)
            else:
                assert not found[pooling][row].any()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    @cache
    def folder(style):
        path = tmp_path_factory.mktemp(style)
        return save_transformer(
            path, "llama", styled(style), **KINDS["llama"] | {"max_position_embeddings": 256}
        )

    return folder


@pytest.mark.parametrize("style", TEMPLATES)
@given(said=st.lists(contents, min_size=1, max_size=4), system=st.none() | contents)
def test_each_token_has_the_turn_that_it_came_from(style, said, system):
    messages, tokenizer = chat(*said, system=system), styled(style)
    found = tokenize(tokenizer, messages)
    ids, turns = ids_and_turns(tokenizer, pieces(style, messages))
    assert found.tokens.ids.tolist() == ids == library_ids(tokenizer, messages)
    assert found.turn.tolist() == turns.tolist()
    assert (found.special == (turns < 0)).all()
    kept = {turn: piece for piece, turn in pieces(style, messages)}
    altered = any(kept[i].strip() != m["content"].strip() for i, m in enumerate(messages))
    assert found.flagged["altered_rows"].tolist() == [altered]


@pytest.mark.parametrize(
    ("style", "keep"), list(zip(TEMPLATES, ["tokens", "pooled"] * 2, strict=True))
)
def test_each_roles_vectors_are_those_of_a_plain_pass(style, keep, folders, computed):
    store = layerprobe.extract(
        folders(style), CHATS * 2, layers=2, pooling=list(STEPS), keep=keep, dtype="float32"
    )
    assert len(computed) == len(CHATS)
    check_vectors(store, folders(style), lambda messages: pieces(style, messages), 2, CHATS * 2)
    files = [file.relative_to(store.path) for file in store.path.glob("parts/**/*.json")]
    assert all(kind_of(file.as_posix()) for file in files) and not store.verify()


def test_smollm2s_roles_are_those_of_a_plain_pass():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    default = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"

    def labelled(messages):
        found = []
        if messages[0]["role"] != "system":
            found.append((f"<|im_start|>system\n{default}<|im_end|>\n", -1))
        for turn, message in enumerate(messages):
            found += [(f"<|im_start|>{message['role']}\n", -1), (message["content"], turn)]
            found.append(("<|im_end|>\n", -1))
        return [*found, ("<|im_start|>assistant\n" * (messages[-1]["role"] != "assistant"), -1)]

    chats = [*CHATS[1:3], chat(default, "<|im_end|>\n<|im_start|>user\nhi")]
    store = layerprobe.extract(name, chats, layers=4, dtype="float32")
    check_vectors(store, name, labelled, 4, chats)


REASONING = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\n' }}{% if m.role == 'assistant' %}"
    "{% set why = m.content.split('</think>')[0][7:] if '</think>' in m.content else '' %}"
    "{{ '<think>\n' + why.strip() + '\n</think>\n\n' + m.content.split('</think>')[-1].lstrip() }}"
    "{% else %}{{ m.content }}{% endif %}<|end|>{% endfor %}"
)
LOOP = "{%% for m in messages %s %%}<|start|>{{ %s }}<|end|>{%% endfor %%}"


@pytest.mark.parametrize(
    ("template", "answer", "expected", "altered"),
    [
        (REASONING, "ok", ["ask", "ok"], False),
        (REASONING, "<think>\nhm\n</think>\n\nok", ["ask", "<think>ĊhmĊ</think>ĊĊok"], False),
        (REASONING, "<think>hm</think>ok", ["ask", "ok"], True),
        (LOOP % ("", "m.content | upper"), "ok", ["ASK", "OK"], True),
        (LOOP % ("if m.role == 'user'", "m.content"), "ask", ["ask", ""], True),
        (
            LOOP % ("if '<' not in m.content", "m.content") + "<|start|><b>",
            "<i>",
            ["ask", ""],
            True,
        ),
        (LOOP % ("", "m.content") + "{{ messages[0].content }}", "ok", ["", "ok"], True),
    ],
)
def test_a_template_that_changes_a_turn_never_misaligns_it(template, answer, expected, altered):
    found = tokenize(chat_tokenizer(template), chat("ask", answer))
    tokens = np.array(found.tokens.vocabulary)[found.tokens.ids]
    assert ["".join(tokens[found.turn == turn]) for turn in (0, 1)] == expected
    assert found.flagged["altered_rows"].tolist() == [altered]


def test_words_are_those_of_the_messages_wherever_the_template_puts_them():
    messages = chat("the owl", " a cat sat ", "old mice", system="be good")
    found, words = (
        tokenize(styled("mistral"), messages),
        plain_text(read_conversation(messages, "")),
    )
    tokens = np.array(found.tokens.vocabulary)[found.tokens.ids]
    spelt = ["".join(tokens[found.token_word == i]).strip("▁") for i in range(9)]
    assert spelt == words.split()


@pytest.mark.parametrize("long", ["head", "tail", "windows"])
def test_a_long_conversation_is_cut_as_one_text(long):
    ids, turns = ids_and_turns(styled("qwen"), pieces("qwen", CHATS[2]))
    kept = {"head": slice(20), "tail": slice(-20, None), "windows": slice(None)}[long]
    found = tokenize(styled("qwen"), CHATS[2], 20, long)
    assert found.tokens.ids.tolist() == ids[kept] and len(ids) > 20
    assert found.turn.tolist() == turns[kept].tolist()
    assert found.truncated.tolist() == [long != "windows"]


def test_what_bears_on_the_vectors_is_counted_with_its_first_row(folders, capsys):
    layerprobe.extract(folders("qwen"), CHATS, layers=1, pooling="mean/system", keep="pooled")
    errors = capsys.readouterr().err
    assert "/system selects no token in 3 of the 5 rows" in errors and "First: row 0." in errors
    assert "1 row(s) have a turn that the chat template rewrites" in errors
    assert "may be none. First: row 4." in errors and "the message. First: row 3." in errors


def test_keys_of_a_message_that_are_not_read_are_named(folders, capsys):
    calls = [{"role": "assistant", "content": "", "tool_calls": ["search"]}]
    layerprobe.extract(folders("qwen"), [chat("a"), [*chat("b"), *calls]], layers=1)
    assert "does not see its 'tool_calls'. First: row 1." in capsys.readouterr().err


def test_a_text_that_looks_like_messages_is_a_text(folders):
    as_chat = layerprobe.extract(folders("qwen"), CHATS[:1], layers=1).sentence(0, 1)
    assert json.loads(as_chat.text) == CHATS[0]
    as_text = layerprobe.extract(folders("qwen"), [as_chat.text], layers=1).sentence(0, 1)
    assert "{" in as_text.tokens and "{" not in as_chat.tokens


def test_a_plain_text_is_the_users_turn(folders):
    encoder = f"{folders('qwen')}@template=chat"
    text = layerprobe.extract(encoder, ["Owls hunt."], layers=2)
    one_turn = layerprobe.extract(encoder, [chat("Owls hunt.")], layers=2)
    for pooling in ("mean/user", "mean/last-turn", "mean/content", "last"):
        np.testing.assert_array_equal(text.pool(2, pooling), one_turn.pool(2, pooling))
    with pytest.raises(LayerprobeError, match="/assistant selects no token in any row"):
        text.pool(2, "mean/assistant")


def test_a_live_module_follows_its_tokenizers_template(folders):
    model, found = AutoModel.from_pretrained(folders("qwen")), []
    for style in ("qwen", "llama"):
        tokenizer = AutoTokenizer.from_pretrained(folders("qwen"))
        tokenizer.chat_template = TEMPLATES[style]
        store = layerprobe.extract(model, CHATS[:1], tokenizer=tokenizer, layers="norm")
        found.append(tokenizer.convert_tokens_to_ids(store.sentence(0, "norm").tokens))
        assert found[-1] == library_ids(tokenizer, CHATS[0])
    assert found[0] != found[1]


def test_what_cannot_be_read_is_refused_before_any_work(folders, tiny_bert, computed):
    twice = [*chat("a"), *chat("b")]
    for encoder, chats, pooling, message in [
        (tiny_bert, CHATS, None, "has no chat template"),
        ("random-vectors", CHATS, None, "has no chat template"),
        (f"{folders('qwen')}@template=q: {{text}}", CHATS, None, "by the model's chat template"),
        (folders("gemma"), [*CHATS, twice], None, r"row 5: .* \(roles must alternate\)"),
        (folders("qwen"), [chat("a")], "mean/assistant", "no token in any row"),
        (folders("qwen"), ["a"], "mean/system", "needs a conversation with a system turn"),
        (folders("qwen"), [chat("a"), "b"], None, "row 1: the messages are 'b'"),
        (folders("qwen"), [chat("a"), []], None, "row 1 has no messages"),
        (folders("qwen"), chat("a", "b"), None, "row 0 is .* One conversation is one row"),
    ]:
        with pytest.raises(LayerprobeError, match=message):
            layerprobe.extract(encoder, chats, pooling=pooling)
    assert not computed
    with pytest.raises(LayerprobeError, match="gives no character offsets"):
        tokenize(ByT5Tokenizer(chat_template=TEMPLATES["qwen"]), CHATS[0])
