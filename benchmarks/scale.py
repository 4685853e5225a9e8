"""Time and memory for ten times the text: extracting BERT-base's 13 layers, and pooling them.

With --million, memory and files for a million sentences through the ELMo fixture, keeping tokens.
"""

import argparse
import os
import threading
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks import harness
from layerprobe.extraction.settings import Settings
from tests.budgets.measuring import disk_usage, run_command
from tests.support.models import generated_sentences, save_transformer, word_piece_tokenizer


def write_sentences(path: Path, count: int, word_counts: Path) -> None:
    """Distinct lines of about 20 words, which are drawn as often as Wikipedia has them."""
    words, counts = zip(*map(str.split, word_counts.read_text("utf-8").splitlines()), strict=True)
    shares, rng = np.array(counts, float), np.random.default_rng(0)
    lines: dict[str, None] = {}
    while missing := min(count - len(lines), 50_000):
        lengths = rng.lognormal(2.9, 0.45, missing).clip(3, 120).astype(int)
        drawn = np.array(words, object)[
            rng.choice(len(words), lengths.sum(), p=shares / sum(shares))
        ]
        lines |= dict.fromkeys(map(" ".join, np.split(drawn, lengths.cumsum()[:-1])))
    path.write_text("\n".join(lines), "utf-8")


def million(arguments: argparse.Namespace) -> None:
    fixtures = Path(os.environ.get("LAYERPROBE_TEST_DATA", ""), "fixtures").absolute()
    if not fixtures.is_dir():
        raise SystemExit("Set LAYERPROBE_TEST_DATA to the folder with fixtures/.")
    with harness.bench("million", arguments) as bench:
        bench.facts["sentences"] = count = bench.size(10**6, 10**6)
        write_sentences(bench.scratch / "text", count, fixtures / "sif/enwiki_vocab_min200.txt")
        command = ["extract", "elmo", "--weights", fixtures / "elmo", "--device", bench.device]
        command += ["--text", bench.scratch / "text", "--pretokenized", "--keep", "tokens"]
        run = bench.time("extract", partial(run_command, command), None)
        cache = bench.keep_work() / "cache"
        files = sum(len(names) for _, _, names in os.walk(cache))
        bench.facts["processor seconds"] = round(run.processor_seconds, 1)
        bench.facts["bytes on disk"] = disk_usage(cache)
        bench.agree("peak resident bytes", run.resident, 4e9)
        bench.agree("files", files, 1999)


def ten_times(arguments: argparse.Namespace) -> None:
    with harness.bench("scale", arguments) as bench:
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


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--million", action="store_true")
    parser.set_defaults(repeats=1)
    arguments = parser.parse_args()
    (million if arguments.million else ten_times)(arguments)


if __name__ == "__main__":
    main()
