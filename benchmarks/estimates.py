"""What --dry-run says, against what the same command then takes, for three kinds of encoder."""

from pathlib import Path

from benchmarks import harness
from layerprobe.datasets.starter import GENERATORS
from tests.cost.measuring import disk_usage, run_command, stated
from tests.support.models import save_elmo, save_transformer, word_piece_tokenizer
from tests.support.word_models import save_vectors

_TASKS = ("tense", "word-content")
_MINI_LM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
# Runs in the command's process. It prints the seconds that each stage took.
_PRELUDE = """
import atexit, time
from layerprobe.extraction import job
from layerprobe.runner import running
time.perf_counter = time.{clock}
spent = dict(extracting=0, probing=0)
def timed(stage, function):
    def run(*arguments):
        began = time.perf_counter()
        result = list(function(*arguments) or ())
        spent[stage] += time.perf_counter() - began
        return result
    return run
job.fill_store = timed("extracting", job.fill_store)
running.probe_tasks = timed("probing", running.probe_tasks)
atexit.register(lambda: print(*(f"spent {{k}} {{v:.2f}} s" for k, v in spent.items())))
"""


def encoders(folder: Path) -> dict[str, list[object]]:
    """With random weights: MiniLM's shape, a quarter of the small ELMo, and GloVe's width."""
    text = [row[2] for name in _TASKS for row in GENERATORS[name]()]
    save_transformer(folder / "bert", "bert", word_piece_tokenizer(text), **_MINI_LM)
    save_elmo(folder / "elmo", 512, 64, 1, [[1, 32], [3, 64], [5, 128]])
    save_vectors(folder / "vectors.txt", sorted({w for line in text for w in line.split()}), 300)
    return {
        "transformer": [folder / "bert"],
        "ELMo": ["elmo", "--weights", folder / "elmo"],
        "word vectors": ["glove", "--weights", folder / "vectors.txt", "--pooling", "mean,max"],
    }


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--processor-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1"
    )
    parser.add_argument("--protocol", default="senteval")
    arguments = parser.parse_args()
    prelude = _PRELUDE.format(clock="process_time" if arguments.processor_time else "perf_counter")
    with harness.bench("estimates", arguments) as bench:
        options = ["--tasks", ",".join(f"starter-{name}" for name in _TASKS)]
        options += ["--device", str(bench.device), "--limit", str(bench.size(1500, 4000))]
        for name, encoder in encoders(bench.scratch).items():
            for command in ("extract", "sweep"):
                (folder := bench.scratch / f"{command} {name}").mkdir()
                line = [command, *encoder, *options]
                if command == "sweep":
                    line += ["--protocol", arguments.protocol]
                plan = run_command([*line, "--dry-run"], folder, prelude).output
                run = run_command(line, folder, prelude)
                seconds = run.processor_seconds if arguments.processor_time else run.seconds
                bench.timings[folder.name] = {"seconds": round(seconds, 1)}
                pairs = {
                    "disk": (stated(plan, "Disk:"), disk_usage(*folder.iterdir())),
                    "memory": (stated(plan, "Memory:"), run.private),
                    "time": (stated(plan, "Time:"), seconds),
                }
                for stage, verb in {"extracting": "extract", "probing": "probe"}.items():
                    if spent := stated(run.output, f"spent {stage}"):
                        pairs[stage] = stated(plan, rf"(?=[\d.]+ \w+ to {verb})"), spent
                bench.facts[f"{folder.name}: estimate, outcome, ratio"] = found = {
                    what: f"{said:.4g}, {was:.4g}, {said / was:.2f}"
                    for what, (said, was) in pairs.items()
                }
                print(folder.name, found, flush=True)


if __name__ == "__main__":
    main()
