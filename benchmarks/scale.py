"""Time and memory for ten times the text: extracting BERT-base's 13 layers, and pooling them."""

import threading
from functools import partial
from pathlib import Path

import psutil

from benchmarks import harness
from layerprobe.extraction.settings import Settings
from tests.support.models import generated_sentences, save_transformer, word_piece_tokenizer


def main() -> None:
    parser = harness.parser(__doc__)
    parser.set_defaults(repeats=1)
    with harness.bench("scale", parser.parse_args()) as bench:
        bench.facts["sentences"] = small = bench.size(400, 4000)
        text = generated_sentences(10 * small)
        folder = save_transformer(bench.scratch / "bert-base", "bert", word_piece_tokenizer(text))
        settings = Settings(device=str(bench.device), keep="tokens")
        encoder, peaks = settings.open_encoder(folder), {}

        def job(count: int, out: Path) -> None:
            done, resident = threading.Event(), [0]

            def watch() -> None:
                while not done.wait(0.02):
                    resident.append(psutil.Process().memory_info().rss)

            threading.Thread(target=watch, daemon=True).start()
            harness.extract(encoder, text[:count], settings, out).pool("avg:all", out=out / "v.npy")
            done.set()
            peaks[count] = max(resident)

        bench.time("the text", partial(job, small), partial(job, small // 4))
        bench.time("ten times the text", partial(job, 10 * small), None)
        bench.compare("the text", "ten times the text")
        bench.facts["peak resident bytes"] = [peaks[small], peaks[10 * small]]
        bench.facts["times the memory"] = round(peaks[10 * small] / peaks[small], 2)


if __name__ == "__main__":
    main()
