"""Time and memory for ten times the text: extracting BERT-base's 13 layers, and pooling them.

With --million, memory and files for a million sentences through the ELMo fixture, keeping tokens.
With --capped, memory and scores for a sweep whose vectors are larger than its --memory.
"""

import argparse
import os
import threading
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from benchmarks import harness
from layerprobe.extraction.settings import Settings
from tests.cost.measuring import disk_usage, run_command
from tests.support.models import generated_sentences, save_transformer, word_piece_tokenizer
from tests.support.word_models import save_vectors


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


def capped(arguments: argparse.Namespace) -> None:
    with harness.bench("capped", arguments) as bench:
        words, splits = [f"w{i}" for i in range(20)], ["train", "dev", *["test"] * 126]
        save_vectors(vectors := bench.scratch / "vectors.txt", words, 500)
        texts = np.random.RandomState(0).permutation([*product(words, repeat=4)])
        rows = (f"{' '.join(t)},{int(t[0] < t[1])},{splits[i % 128]}" for i, t in enumerate(texts))
        (task := bench.scratch / "task.csv").write_text("\n".join(["text,label,split", *rows]))
        command = ["sweep", "glove", "--weights", vectors, "--tasks", task, "--out", "run"]
        command += ["--pooling", "mean+max+min", "--protocol", "senteval", "--device", bench.device]
        bench.facts["bytes of vectors"], tables = len(texts) * 3 * 500 * 4, []
        for name, cap in {"free": [], "capped": ["--memory", "900MB"]}.items():
            run = bench.time(name, partial(run_command, command + cap), None)
            bench.facts[f"{name}: peak private and resident bytes"] = run.private, run.resident
            tables.append((bench.keep_work() / "run/results.csv").read_text())
        bench.agree("capped: peak private bytes", run.private, 900e6)
        bench.agree("scores that differ", tables[0] != tables[1], 0)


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
    modes = parser.add_mutually_exclusive_group()
    for mode in (million, capped):
        modes.add_argument(f"--{mode.__name__}", dest="mode", action="store_const", const=mode)
    parser.set_defaults(repeats=1)
    arguments = parser.parse_args()
    (arguments.mode or ten_times)(arguments)


if __name__ == "__main__":
    main()
