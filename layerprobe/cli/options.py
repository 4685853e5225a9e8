"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

ENCODER_HELP = (
    "A Hugging Face name or folder, or elmo, elmo-5.5b, elmo-medium, elmo-small, glove, fasttext, "
    "word2vec, pmean, skipthought, infersent, infersent2, use-dan, use-transformer or "
    "random-vectors. NAME@KEY=VALUE gives it options of its own."
)
TASKS_HELP = (
    "Comma list of tasks, groups or your own files: probing, all, MR, my.csv, TREEBANK@target=upos."
)

Encoder = Annotated[str, Argument(help=ENCODER_HELP)]
StorePath = Annotated[str, Argument(help="A store's folder or URL.")]
Layers = Annotated[
    str, Option(help="Comma list: 6, -1, 1-4, all, 6.attn, output, avg:1+12, concat:all, mix:all.")
]
Pooling = Annotated[
    str | None,
    Option(
        help="mean, max, min, first (or cls), last, weighted-mean, sif or pmean. mean+max "
        "concatenates; /skip-first, /standardize and /l2 add steps. Default: the encoder's own."
    ),
]
WordCounts = Annotated[
    str | None, Option(help="`word count` lines for sif. Default: the authors' Wikipedia list.")
]
Weights = Annotated[str | None, Option(help="Local file or folder, instead of the download.")]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Encoder option, repeatable: max_length, template, vectors, random_init, ...",
    ),
]
Data = Annotated[
    str | None,
    Option(help="SentEval's data folder (or LAYERPROBE_DATA). Without it, tasks are downloaded."),
]
Cache = Annotated[
    str | None,
    Option(help="Path or URL of the stores (or LAYERPROBE_CACHE). Default ./cache."),
]
Keep = Annotated[
    str,
    Option(help="Store tokens, pooled vectors, or (auto) tokens if half the free disk will do."),
]
SpecialTokens = Annotated[str, Option(help="keep or drop tokens such as [CLS] when pooling.")]
Device = Annotated[str, Option(help="auto, cpu, mps, cuda, or several GPUs: cuda:0,cuda:1.")]
Precision = Annotated[str, Option(help="Arithmetic: fp32, bf16 or fp16.")]
Dtype = Annotated[str, Option(help="Storage of tokens: float16 or float32.")]
Seed = Annotated[int, Option(help="Seeds the probes and --limit.")]
Limit = Annotated[
    int | None, Option(help="For a first look: at most this many rows of each split, stratified.")
]
Memory = Annotated[
    str | None, Option(help="Cap on memory, such as 8GB; for each worker, if there are workers.")
]
Workers = Annotated[int | None, Option(help="Share the work among this many local Dask workers.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask cluster to run on.")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Print the plan, with tokens, disk, memory and time, and stop.")
]
