"""Reading a column of conversations."""

import json
from pathlib import Path

import pandas as pd
import pytest

from layerprobe import LayerprobeError
from layerprobe.datasets.user.description import describe_examples
from tests.support.chats import chat, chat_rows
from tests.support.user_data import load

ROWS = chat_rows(12)


def saved(rows, name="chats.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def messages_of(examples):
    return [[message._asdict() for message in turns] for turns in examples.conversations]


def test_every_source_gives_the_same_conversations():
    frame = pd.DataFrame(ROWS)
    frame.to_parquet("chats.parquet")
    frame.rename(columns={"messages": "talk"}).to_parquet("named.parquet")
    frame.assign(messages=frame["messages"].map(json.dumps)).to_csv("chats.csv", index=False)
    Path("titled.csv").write_text("Chats, by day\n\n" + Path("chats.csv").read_text())
    sources = [
        saved(ROWS),
        "titled.csv@messages=messages",
        "chats.parquet",
        "named.parquet@messages=talk",
    ]
    sources += ["chats.csv@messages=messages", ROWS, pd.read_parquet("chats.parquet")]
    for examples in map(load, [*sources, frame.to_dict("list")]):
        assert messages_of(examples) == [row["messages"] for row in ROWS]
        assert examples.sentences[1] == ROWS[1]["messages"][0]["content"] + "\nno never"
        assert not examples.warnings
    assert "+ 'assistant: yes yes' + 'user: why' -> 'agrees'" in describe_examples(examples)


def test_a_text_column_wins_unless_an_option_names_the_messages():
    name = saved({**row, "text": f"text {i}"} for i, row in enumerate(ROWS))
    assert load(name).conversations is None and "FILE@messages=messages" in load(name).warnings[0]
    assert load(f"{name}@messages=messages").key == load(ROWS).key
    assert not load(f"{name}@messages=none").warnings
    with pytest.raises(LayerprobeError, match="not both"):
        load(f"{name}@messages=messages@text=text")


def test_strings_that_look_like_messages_stay_texts():
    rows = [{**row, "messages": json.dumps(row["messages"])} for row in ROWS]
    examples = load(rows)
    assert examples.sentences == [row["messages"] for row in rows] and not examples.conversations
    assert "its cells are strings" in examples.warnings[0]


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([{"role": "bot", "content": "a"}], ": message 1 has the unknown role 'bot'. Use one of"),
        ([*chat("a"), {"from": "gpt", "value": "b"}], ": message 2 is {'from'"),
        (["hello"], ": message 1 is 'hello'"),
        (chat(None), ": the content of message 1 is None"),
        (chat("\ud800"), ": the content of message 1 is .*not valid text"),
        (chat("a")[0], ": the messages are {'role'"),
        ("hello", ": the messages are 'hello'"),
        ([], " has no text"),
        (None, " has no text"),
    ],
)
def test_a_bad_conversation_names_its_line(messages, problem):
    with pytest.raises(LayerprobeError, match=f"chats.jsonl, line 13{problem}"):
        load(saved([*ROWS, {"messages": messages, "label": "agrees"}]))


def test_conversations_follow_their_rows_when_others_are_left_out():
    name = saved([{"messages": None, "label": "agrees"}, {}, {"messages": chat("a")}, *ROWS])
    few = load(f"{name}@unlabelled=skip").subsample(4, 0)
    assert messages_of(few) == [ROWS[row - 2]["messages"] for row in few.source_rows]
    assert [place.split()[-1] for place in few.places] == [str(row + 2) for row in few.source_rows]


def test_roles_enter_the_key_and_keys_that_are_not_read_are_named():
    first = [{**message, "role": "user", "name": "Ann"} for message in ROWS[0]["messages"]]
    other = load([{**ROWS[0], "messages": first}, *ROWS[1:]])
    assert other.sentences == load(ROWS).sentences and other.key != load(ROWS).key
    assert "does not see its 'name'. First: table, row 0" in other.warnings[0]


def test_repeats_stay_together_and_continuations_are_reported():
    longer = {**ROWS[1], "messages": [*ROWS[1]["messages"], *chat("and then?")]}
    examples = load([*ROWS, ROWS[0], longer])
    assert examples.groups[12] == examples.groups[0]
    assert "2 example(s) of table share their first turns" in examples.warnings[0]
