"""Extraction of all layers, in three cases.

bert: BERT-base, against the plain transformers loop and sentence-transformers.
chat: SmolLM2-135M on chat-formatted `cities`, with shared prefixes computed once and without that.
unshared: the same comparison on film reviews, which have no template and seldom begin alike.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

from benchmarks import gemm, harness
from layerprobe.core.devices import PRECISIONS, Hardware
from layerprobe.extraction.settings import Settings
from tests.support.models import save_transformer, word_piece_tokenizer
from tests.support.plain_transformer import relative_error

BOUNDS = {"fp32": 1e-3, "bf16": 3e-2, "fp16": 5e-3}  # fp32's allows for float16 storage


@torch.inference_mode()
def plain_loop(model: Any, tokenizer: Any, text: list[str], keep: str, out: Path) -> Path:
    """File order, batches of 32. Writes each batch's float16 tokens, or its float32 means."""
    with (out / "layers.npy").open("wb") as file:
        for start in range(0, len(text), 32):
            batch = tokenizer(text[start : start + 32], padding=True, return_tensors="pt")
            batch = batch.to(model.device)
            states = torch.stack(model(**batch, output_hidden_states=True).hidden_states, 2)
            mask = batch["attention_mask"]
            if keep == "tokens":
                values = states[mask.bool()].half()
            else:
                total = (states * mask[..., None, None]).sum(1, dtype=torch.float32)
                values = total / mask.sum(1)[:, None, None]
            np.save(file, values.cpu().numpy())
    return out / "layers.npy"


def first_means(path: Path, lengths: list[int], keep: str) -> NDArray[Any]:
    """The mean vectors of the plain loop's first batch, all layers side by side."""
    values = np.load(path).astype(np.float32)
    if keep == "tokens":
        values = np.stack([each.mean(0) for each in np.split(values, np.cumsum(lengths)[:-1])])
    return np.asarray(values.reshape(len(lengths), -1))


def sentence_transformer(folder: Path, bench: harness.Bench, precision: str) -> Callable[..., Any]:
    """`encode`, which gives the last layer only. On a GPU it gets batches that suit one."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device=str(bench.device)).to(
        Hardware(precision=precision).dtype
    )

    def encode(text: list[str], out: Path) -> Any:
        vectors: Any = model.encode(text, batch_size=512 if bench.on_gpu else 32)
        np.save(out / "vectors.npy", vectors)
        return vectors

    return encode


def measure(bench: harness.Bench, folder: Path, text: list[str], precision: str, keep: str) -> None:
    case, few = f"{precision}, {keep}", text[: len(text) // 8]
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    dtype = Hardware(precision=precision).dtype
    model = AutoModel.from_pretrained(folder, dtype=dtype).to(bench.device).eval()
    plain, ours, encode = f"plain loop ({case})", f"layerprobe ({case})", f"encode ({precision})"
    loop = partial(plain_loop, model, tokenizer)
    path = bench.time(plain, partial(loop, text, keep), partial(loop, few, keep))
    expected = first_means(path, list(map(len, tokenizer(text[:32])["input_ids"])), keep)
    del loop, model

    settings = Settings(device=str(bench.device), precision=precision, keep=keep)
    extract = partial(harness.extract, settings.open_encoder(folder))
    store = bench.time(ours, partial(extract, text, settings), partial(extract, few, settings))
    found, last = store.pool("concat:all")[:32], store.pool(-1)
    bench.agree(
        f"error to the plain loop ({case})", relative_error(found, expected), BOUNDS[precision]
    )
    bench.compare(ours, plain)
    del extract
    operations = gemm.useful_operations(list(map(len, tokenizer(text)["input_ids"])))
    gemm.compare(bench, ours, operations, dtype)

    if precision == "fp32" and not bench.on_gpu and torch.cpu._is_avx512_bf16_supported():
        halved = replace(settings, precision="bf16")
        extract = partial(harness.extract, halved.open_encoder(folder))
        name = f"layerprobe (bf16, {keep})"
        store = bench.time(name, partial(extract, text, halved), partial(extract, few, halved))
        bench.agree("error of bf16", relative_error(store.pool(-1), last), BOUNDS["bf16"])
        bench.compare(name, ours)
        del extract

    if find_spec("sentence_transformers"):
        run = sentence_transformer(folder, bench, precision)
        vectors = bench.time(encode, partial(run, text), partial(run, few))
        bench.agree(f"error to encode ({case})", relative_error(last, vectors), BOUNDS[precision])
        bench.compare(ours, encode)


def measure_sharing(
    bench: harness.Bench, model: str, text: list[str], settings: Settings, rounds: int
) -> None:
    """Time one loaded model with prefix trees and without, by turns."""
    encoder = settings.open_encoder(model)
    limits = encoder.networks[0].tree_limits
    if limits is None:
        raise SystemExit(f"{model} cannot share prefixes here, so there is nothing to compare.")
    tokens = len(encoder.tokenize(text, True).tokens.ids)
    bench.facts |= {"model": model, "sentences": len(text), "tokens": tokens}
    extract, vectors = partial(harness.extract, encoder), {}
    for turn in range(rounds):
        for name, allowed in (("sharing", limits), ("no sharing", None)):
            for network in encoder.networks:
                network.tree_limits = allowed
            warm_up = partial(extract, text[: len(text) // 32 + 1], settings) if turn == 0 else None
            store = bench.time(name, partial(extract, text, settings), warm_up)
            vectors[name] = store.pool("concat:all")
    error = relative_error(vectors["sharing"], vectors["no sharing"])
    bench.agree("error of sharing", error, BOUNDS[settings.precision])
    bench.compare("sharing", "no sharing")


def sharing_case(arguments: argparse.Namespace) -> None:
    name = f"extraction-{arguments.case}-{arguments.precision}-{arguments.keep}"
    rounds, arguments.repeats = arguments.repeats, 1  # so that the two sides take turns
    with harness.bench(name, arguments) as bench:
        if arguments.case == "chat":
            model, source = f"{harness.SMOLLM2}@template=chat", "cities"
            text = harness.cities(arguments.cities)["statement"].tolist()[: arguments.size]
        else:
            model = harness.SMOLLM2
            text, source = harness.sentences(bench.size(256, 5000))
        bench.facts["text"] = source
        settings = Settings(
            device=str(bench.device), precision=arguments.precision, keep=arguments.keep
        )
        measure_sharing(bench, model, text, settings, rounds)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--precision", choices=list(PRECISIONS), default="fp32")
    parser.add_argument("--keep", choices=["tokens", "pooled"], default="tokens")
    parser.add_argument("--case", choices=["bert", "chat", "unshared"], default="bert")
    parser.add_argument("--cities", type=Path, help="cities.csv; by default the test data's")
    arguments = parser.parse_args()
    if arguments.case != "bert":
        sharing_case(arguments)
        return
    with harness.bench(f"extraction-{arguments.precision}-{arguments.keep}", arguments) as bench:
        text, source = harness.sentences(
            bench.size(512, 50_000 if arguments.keep == "pooled" else 10_000)
        )
        tokenizer = word_piece_tokenizer(text)
        tokens = sum(map(len, tokenizer(text)["input_ids"]))
        bench.facts |= {"text": source, "sentences": len(text), "tokens": tokens}
        folder = save_transformer(bench.scratch / "bert-base", "bert", tokenizer)
        measure(bench, folder, text, arguments.precision, arguments.keep)


if __name__ == "__main__":
    main()
