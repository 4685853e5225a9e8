"""Peak memory for layer 2 of a 24-layer bf16 model, against that for its last layer.

Each side is the whole `extract` command in a fresh process. The resident size includes the pages of
the mapped checkpoint that were touched. Linux only.
"""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import AutoConfig, AutoModel

import layerprobe
from benchmarks import harness
from tests.cost.measuring import run_command
from tests.support.models import generated_sentences, word_piece_tokenizer

SIZES = {"hidden_size": 1536, "intermediate_size": 4096, "num_attention_heads": 12}


def save_model(folder: Path, text: list[str]) -> Path:
    """A Llama of 729 million random weights, with a vocabulary of 32,000."""
    config = AutoConfig.for_model("llama", vocab_size=32000, num_hidden_layers=24, **SIZES)
    torch.manual_seed(0)
    AutoModel.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    word_piece_tokenizer(text).save_pretrained(folder)
    return folder


def main() -> None:
    parser = harness.parser(__doc__)
    parser.set_defaults(repeats=1, device="cpu")
    arguments = parser.parse_args()
    with harness.bench("large-model", arguments) as bench:
        text = generated_sentences(bench.size(8, 8))
        folder = save_model(bench.scratch / "model", text)
        bench.facts["bytes of weights"] = (folder / "model.safetensors").stat().st_size
        (bench.scratch / "text").write_text("\n".join(text))
        command = ["extract", folder, "--text", bench.scratch / "text", "--out", "store"]
        command += ["--precision", "bf16", "--device", bench.device]
        peaks, vectors = [], []
        for name, layers in {"layer 2": "2", "whole model": "2,-1"}.items():
            run = bench.time(name, partial(run_command, [*command, "--layers", layers]), None)
            bench.facts[f"{name}: peak private and resident bytes"] = run.private, run.resident
            peaks.append(run.resident)
            vectors.append(layerprobe.open_store(bench.keep_work() / "store").pool(2))
        bench.agree("largest difference in layer 2", np.abs(vectors[0] - vectors[1]).max(), 0)
        bench.agree("share of the whole model's peak", peaks[0] / peaks[1], 0.5)


if __name__ == "__main__":
    main()
