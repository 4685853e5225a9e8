import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerprobe import LayerprobeError
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.pooling.layers import parse_layers

ANATOMY = LayerSpec({"0": 8, "1": 8, "2": 8, "3.prenorm": 8, "3": 4})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("all", {"0": "0", "1": "1", "2": "2", "3": "3"}),
        (-1, {"3": "3"}),
        ([2, "0", -2], {"2": "2", "0": "0"}),
        ("1-2, 3.prenorm", {"1": "1", "2": "2", "3.prenorm": "3.prenorm"}),
        ("-2--1", {"2": "2", "3": "3"}),
        ("avg:1+-2", {"avg:1+2": "1 2"}),
        ("*.prenorm,mix:1-2", {"3.prenorm": "3.prenorm", "mix:1-2": "1 2"}),
        ("concat:all", {"concat:all": "0 1 2 3"}),
        ("CONCAT:-1-2+0", {"concat:3-2+0": "3 2 0"}),
    ],
)
def test_the_layer_language(text, expected):
    found = [(choice.label, " ".join(choice.layers)) for choice in parse_layers(text, ANATOMY)]
    assert found == list(expected.items())


def test_modules_names_serve_as_layers():
    layer_spec = LayerSpec({"Embed": 4, "blocks.0": 4, "blocks.1": 4})
    labels = [
        choice.label for choice in parse_layers("embed,-1,avg:-2--1,mix:blocks.*", layer_spec)
    ]
    assert labels == ["Embed", "blocks.1", "avg:blocks.0+blocks.1", "mix:blocks.*"]


def test_all_can_mean_those_stored():
    assert parse_layers("concat:all", ANATOMY, ["2", "0", "3.prenorm"])[0].layers == ("0", "2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("4", r"Unknown layer '4'. Did you mean '3'\? Valid choices: 0, 1, 2, 3.prenorm, 3\."),
        ("-5", "Did you mean '0'"),
        ("1-9", "Unknown layer '9'"),
        ("3.prenrom", "Did you mean '3.prenorm'"),
        ("al", "Did you mean 'all'"),
        ("average:1+2", "Did you mean 'avg'"),
        ("avg:", "Unknown layer ''"),
        (" , ", "--layers is empty"),
    ],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(LayerprobeError, match=message):
        parse_layers(text, ANATOMY)


@given(
    st.lists(st.sampled_from([*"0134-+,: ²", "all", "avg:", "concat:", "3.prenorm"]), max_size=7)
)
def test_any_text_is_refused_or_gives_labels_that_mean_the_same(pieces):
    try:
        choices = parse_layers("".join(pieces), ANATOMY)
    except LayerprobeError:
        return
    assert parse_layers([choice.label for choice in choices], ANATOMY) == choices
    assert all(choice.layers and set(choice.layers) <= set(ANATOMY.widths) for choice in choices)


WITH_HEADS = LayerSpec(
    dict.fromkeys(["0", "1.heads", "1.attn", "1", "2.heads", "2"], 12),
    head_counts={"1.heads": 2, "2.heads": 3},
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2.HEAD1", "2.head1"),
        ("1.head*", "1.head0 1.head1"),
        ("*.head1*", "1.head1 2.head1"),
        ("concat:*.head*", "1.head0 1.head1 2.head0 2.head1 2.head2"),
        ("all", "0 1 2"),
        ("concat:1.*+*.*", "1.attn 1.attn"),  # as before there were heads
    ],
)
def test_heads_are_chosen_only_by_name(text, expected):
    choices = parse_layers(text, WITH_HEADS)
    assert [layer for choice in choices for layer in choice.layers] == expected.split()
    assert parse_layers([choice.label for choice in choices], WITH_HEADS) == choices


@pytest.mark.parametrize("text", ["1.head2", "0.head*", "-1.head0", "1.head"])
def test_an_unknown_head_gets_the_ranges_and_not_a_list(text):
    with pytest.raises(LayerprobeError, match=r"head0 to head1 in layer\(s\) 1; head0 to head2 in"):
        parse_layers(text, WITH_HEADS)
    with pytest.raises(LayerprobeError, match="Only a Hugging Face model has them"):
        parse_layers(text, ANATOMY)
