"""ELMo at its original size, against a plain implementation on sorted batches of 64."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import harness
from layerprobe.extraction.settings import Settings
from tests.support.models import save_elmo
from tests.support.plain_elmo import PlainElmo
from tests.support.plain_transformer import relative_error


def plain_loop(model: PlainElmo, text: list[str], out: Path) -> dict[str, torch.Tensor]:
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
        loop = partial(plain_loop, PlainElmo(folder, str(bench.device)))
        expected = bench.time("plain ELMo", partial(loop, text), partial(loop, few))
        del loop
        settings = Settings(weights=folder, device=str(bench.device), keep="tokens")
        extract = partial(harness.extract, settings.open_encoder("elmo@state=zero"))
        store = bench.time(
            "layerprobe", partial(extract, text, settings), partial(extract, few, settings)
        )
        gap = max(
            relative_error(store.sentence(text.index(sentence), layer).values, values.cpu().numpy())
            for sentence, layers in expected.items()
            for layer, values in enumerate(layers)
        )
        bench.agree("error to plain ELMo", gap, 1e-3)
        bench.compare("layerprobe", "plain ELMo")


if __name__ == "__main__":
    main()
