"""Users' torch modules and plugins, against running them one sentence at a time."""

import textwrap
import zlib

import numpy as np
import pytest
import torch
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

import layerprobe
from layerprobe import LayerprobeError
from tests.support.models import TINY

TEXT = ["owls hunt at night", "", "mice hide", "foxes hunt", "owls hunt at night", "a b c d e f g"]


def ids_of(text):
    return [1, *(3 + zlib.crc32(word.encode()) % 97 for word in text.split()), 2]


class Net(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        torch.manual_seed(0)
        self.Embed = nn.Embedding(100, 8)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5, batch_first=batch_first) for _ in "ab"
        )
        self.conv, self.relu = nn.Conv1d(8, 6, 3, padding=1), nn.ReLU(inplace=True)
        self.rnn, self.twice, self.bypassed = nn.GRU(6, 5), nn.Tanh(), nn.Tanh()
        self.scale = 1.0

    def forward(self, ids):
        values = self.Embed(ids)
        for block in self.blocks:
            values = block(values)
        values = self.relu(self.conv(values.mT)) * self.scale
        values = self.rnn(values.permute(2, 0, 1))[0]
        return self.bypassed.forward(self.twice(self.twice(values))).mean(0)


def extract(module, **changes):
    return layerprobe.extract(module, TEXT, **{"tokenizer": ids_of, "dtype": "float32", **changes})


@torch.no_grad()
def test_submodules_give_what_one_sentence_at_a_time_does():
    net = Net()
    store = extract(net, layers="embed,blocks.*,conv,rnn,output")
    assert net.training and all(weight.requires_grad for weight in net.parameters())
    net.eval()
    for row, text in enumerate(TEXT):
        ids = torch.tensor([ids_of(text)])
        top = net.blocks[1](net.blocks[0](net.Embed(ids)))
        conv = net.conv(top.mT)[0].T
        for layer, values in {
            "blocks.1": top[0],
            "conv": conv,
            "rnn": net.rnn(conv.relu())[0],
        }.items():
            np.testing.assert_allclose(store.sentence(row, layer).values, values, atol=1e-5)
        np.testing.assert_allclose(store.pool("output")[row], net(ids)[0], atol=1e-5)
    sentence = store.sentence(2, "Embed")
    assert sentence.token_word.tolist() == [-1, 0, 1, -1]
    assert sentence.special.tolist() == [True, False, False, True]


@pytest.mark.parametrize("layer", ["twice", "bypassed"])
def test_a_submodule_that_does_not_run_exactly_once_is_no_layer(layer):
    with pytest.raises(LayerprobeError, match=f"Unknown layer '{layer}'"):
        extract(Net(), layers=layer)


@pytest.mark.gpu
def test_a_gpu_gives_the_values_of_the_cpu_in_full_float32():
    net = Net()
    net.conv, net.rnn = nn.Conv1d(8, 256, 3, padding=1), nn.GRU(256, 256)
    cpu, gpu = (
        extract(net, device=name, cache=name).pool("concat:all") for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu, cpu, atol=1e-5)
    assert net.Embed.weight.device.type == "cpu"


def test_a_module_that_mixes_sentences_is_refused():
    with pytest.raises(LayerprobeError, match=r"depends on the other sentences.*batch_first"):
        extract(Net(batch_first=False))


def test_other_weights_code_or_tokens_are_never_answered_from_the_store(computed):
    net = Net()
    first = extract(net).pool("rnn")
    computed.clear()
    extract(Net())
    assert not computed
    net.scale = 2.0
    assert not np.allclose(extract(net).pool("rnn"), first)
    net.scale = 1.0
    net.Embed.weight.data[ids_of("mice")[1]] += 1
    assert not np.allclose(extract(net).pool("rnn"), first)
    other = extract(Net(), tokenizer=lambda text: ids_of(text.replace("mice", "rats")))
    assert not np.allclose(other.pool("rnn"), first)


def test_a_setting_that_only_long_texts_feel_makes_another_encoder():
    short, long = Net(), Net()
    short.window, long.window = 8, 64
    short.left_over = short.Embed.weight * 2  # as a forward pass may leave behind
    assert extract(short).path != extract(long).path


def test_an_untrained_model_that_would_equal_the_original_is_refused():
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.randn(100, 4))

        def forward(self, ids):
            return self.table[ids]

    with pytest.raises(LayerprobeError, match="parameters, not buffers"):
        extract(Table(), options={"random_init": True})


def test_the_untrained_model_is_seeded_and_leaves_the_module_and_the_generator_alone():
    net = Net()
    before, state = net.Embed.weight.clone(), torch.get_rng_state()
    copies = [
        extract(net, options={"random_init": True, "init_seed": seed}, cache=str(i)).pool("rnn")
        for i, seed in enumerate([1, 1, 2])
    ]
    assert torch.equal(net.Embed.weight, before) and torch.equal(torch.get_rng_state(), state)
    assert np.array_equal(copies[0], copies[1])
    assert not np.allclose(copies[0], copies[2]) and not np.allclose(
        copies[0], extract(net).pool("rnn")
    )


def test_a_live_transformer_scores_as_the_same_model_by_name(tiny_bert):
    settings = {"tasks": "starter-length", "limit": 100, "protocol": "quick"}
    model, tokenizer = (
        AutoModel.from_pretrained(tiny_bert),
        AutoTokenizer.from_pretrained(tiny_bert),
    )
    live = layerprobe.sweep(model, tokenizer=tokenizer, **settings).scores()
    layers = ["embeddings", *(f"encoder.layer.{i}" for i in range(3))]
    assert live.index.get_level_values("layers").tolist() == layers
    np.testing.assert_allclose(live, layerprobe.sweep(tiny_bert, **settings).scores())


def test_long_texts_are_cut_inside_their_frame(capsys):
    store = extract(Net(), options={"max_length": 5})
    assert store.sentence(5, "Embed").tokens == list(map(str, ids_of("a b c")))
    assert "3 row(s) were truncated" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tokenizer", "message"),
    [
        (None, "needs tokenizer="),
        (str.split, "function from any string to a list of ids"),
        (lambda text: (ids_of(text) + [0] * 16)[:16], "does not pad"),
        (lambda text: [500], "Net failed on ids of shape"),
    ],
)
def test_a_wrong_tokeniser_is_explained(tokenizer, message):
    with pytest.raises(LayerprobeError, match=message):
        extract(Net(), tokenizer=tokenizer)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Another package, installed with its entry points."""
    info = tmp_path / "site/owl_tools-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: owl-tools\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[layerprobe.encoders]\nowl = owl_tools:owl\n[layerprobe.poolings]\n"
        "spread = owl_tools:spread\nflat = owl_tools:flat\ngone = owl_tools:gone\n"
    )
    source = """
        import torch
        def owl(width="2"):
            table = torch.arange(128.0)[:, None].repeat(1, int(width))
            return torch.nn.Sequential(torch.nn.Embedding.from_pretrained(table)), str.encode
        def spread(tokens):
            return (tokens.amax(1) - tokens.amin(1))[:, :1]
        def flat(tokens):
            return tokens.mean()
    """
    (tmp_path / "site/owl_tools.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path / "site")
    return info


def test_entry_points_add_encoders_and_poolings(plugin, computed):
    arguments = {"pooling": "spread+mean", "keep": "pooled"}
    store = layerprobe.extract("owl@width=3", ["ac", ""], **arguments)
    assert store.pool(0, "spread+mean").tolist() == [[2, 98, 98, 98], [0, 0, 0, 0]]
    assert "owl@width=3@" in str(store)
    computed.clear()
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: owl-tools\nVersion: 2.0\n")
    layerprobe.extract("owl@width=3", ["ac", ""], **arguments)
    assert computed  # another version may pool otherwise


@pytest.mark.parametrize(
    ("encoder", "pooling", "message"),
    [
        ("owl@widht=3", "mean", "Did you mean 'width'"),
        ("owl@width=x", "mean", "from owl-tools 1.0 owl_tools:owl, failed"),
        ("owl", "flat", "one row for each sentence"),
        ("owl", "gone", "Could not load 'gone'"),
    ],
)
def test_a_plugins_faults_are_explained(plugin, encoder, pooling, message):
    with pytest.raises(LayerprobeError, match=message):
        layerprobe.extract(encoder, ["a"], pooling=pooling)


def test_all_leaves_out_a_language_models_head(tokenizer, capsys):
    config = AutoConfig.for_model("llama", vocab_size=len(tokenizer), **TINY)
    model = AutoModelForCausalLM.from_config(config)
    settings = {"tokenizer": tokenizer, "tasks": "starter-length", "limit": 60, "protocol": "quick"}
    layers = layerprobe.sweep(model, **settings).scores().index.get_level_values("layers")
    assert list(layers[-2:]) == ["model.layers.2", "model.norm"] and "lm_head" not in layers
    assert capsys.readouterr().err.count("Leaving out lm_head, which is as wide as the vocab") == 1
    store = layerprobe.extract(model, ["a b"], tokenizer=tokenizer, layers="all,lm_head")
    assert store.pool("lm_head").shape == (1, len(tokenizer))
    assert "Leaving out" not in capsys.readouterr().err


def test_a_last_layer_as_wide_as_the_embedding_stays():
    model = nn.Sequential(nn.Embedding(100, 100), nn.Linear(100, 100))
    assert extract(model).pool("concat:all").shape == (len(TEXT), 200)
