"""Models with random weights, saved in their real formats. Nothing here needs the network."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from huggingface_hub import HfApi, constants, hf_api
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

from layerprobe.datasets.starter import GENERATORS
from layerprobe.encoders.elmo.files import read_options

TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "initializer_range": 0.2,
}
KINDS: dict[str, dict[str, Any]] = {
    "bert": TINY,
    "roberta": TINY,
    "gpt2": {"n_embd": 32, "n_layer": 3, "n_head": 4},
    "t5": {"d_model": 32, "d_ff": 64, "d_kv": 8, "num_layers": 3, "num_heads": 4},
    "llama": TINY,
    "qwen3": {**TINY, "num_key_value_heads": 2, "head_dim": 8},
    "modernbert": {**TINY, "local_attention": 8},
}
ELMO_FILTERS = [[1, 32], [2, 32], [3, 64], [4, 128], [5, 256], [6, 512], [7, 1024]]


def generated_sentences(count: int, seed: int = 0) -> list[str]:
    """Distinct texts of one to four starter sentences: about as long and uneven as MR's."""
    pool = [row[2] for name in ("tense", "length", "word-content") for row in GENERATORS[name]()]
    rng = np.random.RandomState(seed)
    texts: dict[str, None] = {}
    while len(texts) < count:
        pieces = rng.randint(len(pool), size=rng.choice(4, p=[0.35, 0.45, 0.15, 0.05]) + 1)
        texts[" ".join(pool[i] for i in pieces)] = None
    return list(texts)


def word_piece_tokenizer(text: Iterable[str], special: bool = True) -> Any:
    """BERT's kind of tokeniser, knowing the words of `text` and single letters."""
    letters = [chr(point) for point in range(33, 127)]
    words = sorted({word for line in text for word in line.lower().split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{c}" for c in letters), *words]
    vocabulary = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    if special:
        backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]", unk_token="[UNK]")


def save_transformer(folder: Path, kind: str, tokenizer: Any, **settings: Any) -> Path:
    """A seeded model of the type `kind`, at its default size unless `settings` say otherwise."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), pad_token_id=0, **settings)
    AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def point_at_hub(monkeypatch: Any, url: str) -> None:
    """Send all requests of the Hugging Face client and of transformers to `url`."""
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    monkeypatch.setattr("transformers.utils.hub._hf_api", HfApi(url), raising=False)


def save_overflowing_gpt2(folder: Path, tokenizer: Any) -> Path:
    """Layers 2 and 3.prenorm hold values near 70000, beyond float16."""
    model = AutoModel.from_pretrained(save_transformer(folder, "gpt2", tokenizer, **KINDS["gpt2"]))
    model.h[1].mlp.c_proj.bias.data[0] = 70000
    model.save_pretrained(folder)
    return folder


def save_elmo(
    folder: Path,
    cell: int = 4096,
    projection: int = 512,
    highways: int = 2,
    filters: list[list[int]] = ELMO_FILTERS,
    stem: str = "",
) -> Path:
    """ELMo's two files. The defaults are the original model's sizes."""
    folder.mkdir(parents=True, exist_ok=True)
    lstm = {"dim": cell, "projection_dim": projection, "n_layers": 2, "use_skip_connections": True}
    cnn = {"embedding": {"dim": 16}, "filters": filters, "n_highway": highways}
    options = {
        "lstm": {**lstm, "cell_clip": 3, "proj_clip": 3},
        "char_cnn": {**cnn, "activation": "relu", "max_characters_per_token": 50},
    }
    (folder / f"{stem}options.json").write_text(json.dumps(options))
    rng = np.random.default_rng(0)
    with h5py.File(folder / f"{stem}weights.hdf5", "w") as file:
        for name, shape in read_options(folder / f"{stem}options.json").shapes().items():
            inputs = 1 if name == "char_embed" else np.prod(shape[:-1]) if shape[1:] else 100
            file[name] = rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(inputs))
    return folder
