"""ELMo at its original size, against a plain implementation on sorted batches of 64.

Where AllenNLP is installed, it is timed on the same batches.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks import harness
from layerprobe.encoders.elmo.allennlp import allennlp_elmo
from layerprobe.extraction.settings import Settings
from tests.support.models import save_elmo
from tests.support.plain_elmo import PlainElmo
from tests.support.plain_transformer import relative_error

Peer = Callable[[list[list[str]]], list[torch.Tensor]]
"""From a batch of sentences to each one's (layers, tokens, width)."""


def allennlp(folder: Path, device: str) -> Peer:
    """Its own biLM and character ids, with the state reset before each batch."""
    elmo = allennlp_elmo()
    bilm = elmo._ElmoBiLm(str(folder / "options.json"), str(folder / "weights.hdf5"))
    bilm.to(device).eval()
    torch.backends.cudnn.allow_tf32 = False  # fp32 on both sides

    @torch.inference_mode()
    def run(batch: list[list[str]]) -> list[torch.Tensor]:
        bilm._elmo_lstm.reset_states()
        layers = torch.stack(bilm(elmo.batch_to_ids(batch).to(device))["activations"])
        return [layers[:, row, 1 : len(words) + 1] for row, words in enumerate(batch)]

    return run


def plain_loop(model: Peer, text: list[str], out: Path) -> dict[str, torch.Tensor]:
    """Writes every layer's tokens as float16, and returns the last batch's."""
    ordered = sorted(text, key=lambda sentence: len(sentence.split()))
    with (out / "layers.npy").open("wb") as file:
        for start in range(0, len(ordered), 64):
            batch = ordered[start : start + 64]
            layers = model([sentence.split() for sentence in batch])
            np.save(file, torch.cat(layers, 1).half().cpu().numpy())
    return dict(zip(batch, layers, strict=True))


def main() -> None:
    with harness.bench("elmo", harness.parser(__doc__).parse_args()) as bench:
        text, source = harness.sentences(bench.size(512, 10_000))
        bench.facts |= {"text": source, "sentences": len(text)}
        folder, few = save_elmo(bench.scratch / "elmo"), text[: len(text) // 8]
        peers: dict[str, Callable[[Path, str], Peer]] = {"plain ELMo": PlainElmo}
        if find_spec("allennlp"):
            peers["AllenNLP"] = allennlp
        expected = {}
        for name, load in peers.items():
            loop = partial(plain_loop, load(folder, str(bench.device)))
            expected[name] = bench.time(name, partial(loop, text), partial(loop, few))
            del loop
        settings = Settings(weights=folder, device=str(bench.device), keep="tokens")
        extract = partial(harness.extract, settings.open_encoder("elmo@state=zero"))
        store = bench.time(
            "layerprobe", partial(extract, text, settings), partial(extract, few, settings)
        )
        for name, last_batch in expected.items():
            gap = max(
                relative_error(store.sentence(text.index(line), layer).values, values.cpu().numpy())
                for line, layers in last_batch.items()
                for layer, values in enumerate(layers)
            )
            bench.agree(f"error to {name}", gap, 1e-3)
            bench.compare("layerprobe", name)


if __name__ == "__main__":
    main()
