"""Benchmark exported models against the whole ones, both run by sentence-transformers."""

from functools import partial
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

import layerprobe
from benchmarks import harness
from layerprobe.exporter.writing import export_model
from layerprobe.extraction.settings import Settings

# The second is pre-norm, so its cut reads hidden_states.
_LAYERS = {"sentence-transformers/all-MiniLM-L6-v2": "3", "gpt2": "4"}
_COMPARED = 16


def _encode(model: SentenceTransformer, text: list[str], _: Path) -> object:
    return model.encode(text)


def main() -> None:
    arguments = harness.parser(__doc__).parse_args()
    with harness.bench("export", arguments) as bench:
        text, bench.facts["text"] = harness.sentences(bench.size(64, 5000))
        bench.facts["sentences"], device = len(text), str(bench.device)
        for name, layer in _LAYERS.items():
            short = name.rpartition("/")[2]
            folder, options = bench.scratch / short, {"max_length": 128}
            export_model(name, layer, "mean", folder, None, Settings(None, options, device=device))
            cut, whole = (SentenceTransformer(path, device=device) for path in (str(folder), name))
            whole.max_seq_length = cut.max_seq_length
            whole.tokenizer.pad_token = cut.tokenizer.pad_token  # GPT-2 comes without one
            ours, peer = f"{short} to layer {layer}", f"{short} whole"
            for title, model in ((ours, cut), (peer, whole)):
                bench.time(title, partial(_encode, model, text), partial(_encode, model, text[:4]))
            bench.compare(ours, peer)
            store = layerprobe.extract(
                name,
                text[:_COMPARED],
                layers=layer,
                out=bench.scratch / f"{short}-store",
                options=options,
                device=device,
                dtype="float32",
            )
            gap = np.abs(cut.encode(text[:_COMPARED]) - store.pool(layer, "mean")).max()
            bench.agree(f"{short}: largest difference from pool", float(gap), 1e-4)


if __name__ == "__main__":
    main()
