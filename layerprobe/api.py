"""The public functions. The commands of the same names call them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias

from numpy.typing import DTypeLike

from layerprobe.core.devices import exact_arithmetic
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.lazy import torch
from layerprobe.core.lists import CommaList
from layerprobe.core.messages import logger, showing_short_names
from layerprobe.core.progress import showing_progress
from layerprobe.core.value_types import PATH, SENTENCES, SWITCH, TEXT, WHOLE_NUMBER, wrong_type
from layerprobe.cost.estimate import Estimate
from layerprobe.datasets.user.selection import Tasks
from layerprobe.encoders.arrays.layers import LiveArrays, layers_in_memory
from layerprobe.encoders.request import EncoderName
from layerprobe.extraction.job import ExtractionJob
from layerprobe.extraction.public_store import Store
from layerprobe.extraction.settings import Settings
from layerprobe.keywords import checked_keywords, public
from layerprobe.report.results import Results
from layerprobe.runner.arguments import encoder_entries, encoder_names
from layerprobe.runner.extract_planning import plan_extraction
from layerprobe.runner.protocol_choice import protocol_option
from layerprobe.runner.running import run_extraction, run_sweep
from layerprobe.runner.study_file import read_study_file
from layerprobe.runner.sweep_plan import SweepPlan
from layerprobe.runner.sweep_planning import plan_sweep
from layerprobe.trained.probe import TrainedProbe, load_probe

if TYPE_CHECKING:
    from distributed import Client

__all__ = [
    "Results",
    "Store",
    "TrainedProbe",
    "dry_run",
    "extract",
    "from_arrays",
    "load_probe",
    "load_results",
    "open_store",
    "read_study",
    "sweep",
]

P = ParamSpec("P")
AnyEncoder: TypeAlias = "str | Path | torch.nn.Module"


@public(text=SENTENCES, pretokenized=SWITCH, progress=SWITCH)
def extract(
    encoder: AnyEncoder,
    text: str | Path | Iterable[Any] | None = None,
    *,
    tasks: Tasks = None,
    layers: CommaList = "all",
    pooling: CommaList | None = None,
    pretokenized: bool = False,
    tokenizer: Any = None,
    out: str | Path | None = None,
    weights: str | Path | None = None,
    options: Mapping[str, object] | None = None,
    data: str | Path | None = None,
    cache: str | Path | None = None,
    keep: str = "tokens",
    special_tokens: str = "keep",
    word_counts: str | Path | None = None,
    device: str | torch.device = "auto",
    precision: str = "fp32",
    dtype: DTypeLike | torch.dtype = "float16",
    seed: int = 1111,
    limit: int | None = None,
    memory: str | int | None = None,
    workers: int | None = None,
    scheduler: str | Path | Client | None = None,
    progress: bool = True,
) -> Store:
    """Store an encoder's activations for some text, computing only what the store lacks.

    Args:
        encoder: A built-in name such as "elmo", a Hugging Face name or folder, or a torch module.
        text: A list of sentences, or the path of a file with one on each line. A list may
            instead hold conversations, each a list of messages, or dicts with a "text" or
            "messages" and a "span" and "span2".
        tasks: Tasks whose text to extract, as for `sweep`, instead of `text`. With neither, the
            starter suite.
        layers: The layers to store, such as 6, "1-4", [0, -1] or "all". A torch module's layers
            are its submodules' names, or globs of them.
        pooling: What to store under `keep="pooled"`. By default, the encoder's own pooling.
        pretokenized: Whether spaces already separate the words of `text`.
        tokenizer: For a torch module: a Hugging Face tokeniser, or a function from a text to ids.
        out: The store's folder or URL. By default it goes in the cache.
        weights: A local file or folder to use instead of the encoder's download.
        options: The encoder's own options, such as `{"max_length": 128}`.
        data: SentEval's data folder. By default LAYERPROBE_DATA, or else tasks are downloaded.
        cache: The folder or URL of the stores. By default LAYERPROBE_CACHE, or else ./cache.
        keep: What to store: "tokens", "pooled" vectors, or "auto" for tokens if half the free
            disk will do.
        special_tokens: "keep" or "drop" tokens such as [CLS] when pooling.
        word_counts: A file of `word count` lines for SIF pooling.
        device: "auto", "cpu", "mps", "cuda", or several GPUs, as in "cuda:0,cuda:1".
        precision: The arithmetic: "fp32", "bf16" or "fp16".
        dtype: How tokens are stored: "float16" or "float32".
        seed: Seeds the probes, `limit`, and the splits of your own data.
        limit: Use at most this many rows of each split of a task, stratified by class.
        memory: A cap on memory, such as "8GB". With workers, it is for each.
        workers: Share the work among this many local Dask workers.
        scheduler: The Dask cluster to run on: its address, scheduler file or client.
        progress: Whether to draw progress bars.

    Returns:
        The store, from which `pool` gives sentence vectors and `sentence` gives token vectors.

    Raises:
        LayerprobeError: If an argument, a file or the model is at fault.

    Example:
        >>> store = layerprobe.extract("distilbert-base-uncased", ["Owls hunt.", "Mice hide."])
        >>> store.pool(layers=3, pooling="mean").shape
        (2, 768)
    """
    keywords = dict(locals())
    with exact_arithmetic(), showing_progress(progress):
        job, name = _plan_extraction(keywords)
        run_extraction(job, name)
    extracted = {
        job.extractor.part(corpus): [
            layer for variant in variants for layer in variant.choice.layers
        ]
        for corpus, variants in job.needs
    }
    return Store(job.extractor.path, extracted)


@public(progress=SWITCH)
def sweep(
    encoders: AnyEncoder | LiveArrays | Iterable[AnyEncoder | LiveArrays | Mapping[str, Any]],
    *,
    tasks: Tasks = "starter",
    test_on: Tasks = None,
    layers: CommaList = "all",
    pooling: CommaList | None = None,
    protocol: str | None = None,
    probe: Any = None,
    metric: str | None = None,
    controls: CommaList | None = None,
    seeds: int = 1,
    tokenizer: Any = None,
    out: str | Path | None = None,
    weights: str | Path | None = None,
    options: Mapping[str, object] | None = None,
    data: str | Path | None = None,
    cache: str | Path | None = None,
    keep: str = "auto",
    special_tokens: str = "keep",
    word_counts: str | Path | None = None,
    device: str | torch.device = "auto",
    precision: str = "fp32",
    dtype: DTypeLike | torch.dtype = "float16",
    seed: int = 1111,
    limit: int | None = None,
    memory: str | int | None = None,
    workers: int | None = None,
    scheduler: str | Path | Client | None = None,
    progress: bool = True,
) -> Results:
    """Score every encoder, layer and pooling on every task, computing only what is missing.

    Args:
        encoders: One encoder or a list, each as for `extract`. A dict such as
            `{"name": "elmo", "layers": "mix:all"}` gives one its own `tasks`, `layers`, `pooling`,
            `controls`, `seeds`, `weights`, `options`, `precision` or `special_tokens`.
            Activations that were made elsewhere come from `from_arrays`, or as a file's path.
        tasks: Names of tasks or groups, or paths of your files; or a table, which is a DataFrame,
            a dict of columns or a list of rows. For arrays, also a list or 1-D array of labels.
            A task of the mteb package is "mteb:NAME", or its task object.
        test_on: Further tables, as files or in memory, on which each trained probe is scored too.
            Those scores have the task "SOURCE -> TARGET", and the dev score of the source.
        layers: The layers to score, such as 6, "1-4" or "all", or combinations such as "avg:1+12".
        pooling: The poolings to score, such as "mean,cls". By default, each encoder's own.
        protocol: How probes are trained and chosen, such as "logistic" or "senteval". The default
            is "auto": "senteval" for SentEval's tasks, and "logistic" for all others. If none is
            given, a folder that was written before "auto" existed keeps its protocol.
        probe: A scikit-learn classifier or regressor to use instead of a protocol's probe. Each
            training set gets a clone of it.
        metric: The main metric, which chooses the layer. By default, each task's own.
        controls: Baselines to score too, such as "majority,untrained" or "all".
        seeds: How many seeds train each probe, from `seed` upwards.
        tokenizer: For torch modules, as in `extract`.
        out: The run's folder. By default it goes in ./runs.
        weights: A local file or folder to use instead of the encoder's download.
        options: The encoder's own options, such as `{"max_length": 128}`.
        data: SentEval's data folder. By default LAYERPROBE_DATA, or else tasks are downloaded.
        cache: The folder or URL of the stores. By default LAYERPROBE_CACHE, or else ./cache.
        keep: What to store: "tokens", "pooled" vectors, or "auto" for tokens if half the free
            disk will do.
        special_tokens: "keep" or "drop" tokens such as [CLS] when pooling.
        word_counts: A file of `word count` lines for SIF pooling.
        device: "auto", "cpu", "mps", "cuda", or several GPUs, as in "cuda:0,cuda:1".
        precision: The arithmetic: "fp32", "bf16" or "fp16".
        dtype: How tokens are stored: "float16" or "float32".
        seed: Seeds the probes, `limit`, and the splits of your own data.
        limit: Use at most this many rows of each split of a task, stratified by class.
        memory: A cap on memory, such as "8GB". With workers, it is for each.
        workers: Share the work among this many local Dask workers.
        scheduler: The Dask cluster to run on: its address, scheduler file or client.
        progress: Whether to draw progress bars.

    Returns:
        The scores, which are also saved in the run's folder with a report.

    Raises:
        LayerprobeError: If an argument, a file or a model is at fault. If only some tasks fail,
            the others are finished and saved first.

    Example:
        >>> results = layerprobe.sweep("distilbert-base-uncased", tasks="reviews.csv")
        >>> results.best()[["layers", "dev", "test"]]
    """
    keywords = dict(locals())
    with exact_arithmetic(), showing_progress(progress), showing_short_names():
        plan = _plan_sweep(keywords)
        results = run_sweep(plan)
    try:
        plan.raise_failures()
    except LayerprobeError as error:
        raise TasksFailed(str(error), results) from None
    return results


@public(name=TEXT, rows_axis=WHOLE_NUMBER)
def from_arrays(
    arrays: Any, *, name: str | None = None, rows_axis: int | None = None
) -> LiveArrays:
    """Wrap activations that were made elsewhere, so that `sweep` takes them as an encoder.

    Row i of every layer belongs to row i of the labels. The arrays are not copied.

    Args:
        arrays: NumPy arrays or torch tensors of (rows, width): a dict by layer name, a list of
            layers, or a single one. Or one 3-D array, of (rows, layers, width) or (layers, rows,
            width).
        name: What results call the encoder. By default "arrays".
        rows_axis: Which axis of a 3-D array is the rows, 0 or 1. By default the longer of the two.

    Returns:
        An encoder for `sweep`.

    Raises:
        LayerprobeError: If a layer is not a (rows, width) array of numbers, or the layers' rows
            differ in number.

    Example:
        >>> layerprobe.sweep(layerprobe.from_arrays({"0": x0, "1": x1}), tasks=labels)
    """
    if rows_axis is not None:
        check_choice("rows_axis value", str(rows_axis), ("0", "1"))
    return LiveArrays(layers_in_memory(arrays, rows_axis, name or "`arrays`"), name or None)


@public(path=PATH)
def open_store(path: str | Path) -> Store:
    """Open a store that `extract` or `sweep` wrote.

    Args:
        path: The store's folder or URL.

    Returns:
        The store. Print it to see what it holds.

    Example:
        >>> layerprobe.open_store("elmo.zarr").pool("concat:all", "mean")
    """
    return Store(path)


@public(path=PATH)
def load_results(path: str | Path) -> Results:
    """Load the scores of a run that `sweep` wrote.

    Args:
        path: The run's folder.

    Returns:
        The results, as `sweep` returned them.

    Example:
        >>> layerprobe.load_results("runs/elmo_senteval").scores()
    """
    return Results(path)


@public(path=PATH)
def read_study(path: str | Path) -> dict[str, Any]:
    """Read a study file, as `layerprobe sweep --config` does.

    Args:
        path: The TOML file. Relative paths in it start at its folder.

    Returns:
        Its options, as keywords for `sweep`.

    Example:
        >>> layerprobe.sweep(**layerprobe.read_study("study.toml") | {"limit": 500})
    """
    return read_study_file(Path(path).expanduser())


@public()
def dry_run(function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> str:
    """Say what a call of `sweep` or `extract` would do and cost. No store or run is written.

    Args:
        function: `layerprobe.sweep` or `layerprobe.extract`.
        *args: The arguments of that call.
        **kwargs: Its keywords.

    Returns:
        The text of `--dry-run`: the plan, with its tokens, disk, memory and time.

    Example:
        >>> print(layerprobe.dry_run(layerprobe.sweep, "bert-base-uncased", tasks="probing"))
    """
    if function is not sweep and function is not extract:
        raise wrong_type("function", function, "layerprobe.sweep or layerprobe.extract")
    keywords = checked_keywords(function, *args, **kwargs)
    describe = describe_sweep if function is sweep else describe_extraction
    with showing_progress(keywords["progress"]):
        return describe(keywords)


class TasksFailed(LayerprobeError):
    """Some tasks of a sweep failed. `results` has the scores of the others."""

    def __init__(self, message: str, results: Results | None = None) -> None:
        super().__init__(message)
        self.results = results


def describe_extraction(keywords: Mapping[str, Any]) -> str:
    """Return what `extract` would do and cost, given all its keywords. Nothing is written."""
    job, _ = _plan_extraction(keywords)
    return Estimate(job.extractor.settings, [job]).describe()


def describe_sweep(keywords: Mapping[str, Any]) -> str:
    """Return what `sweep` would do and cost, given all its keywords. Nothing is written."""
    plan = _plan_sweep(keywords)
    return plan.estimate(plan.encoder_plans).describe()


def _plan_extraction(keywords: Mapping[str, Any]) -> tuple[ExtractionJob, EncoderName]:
    settings = Settings.from_keywords(keywords)
    (name,) = encoder_names([keywords["encoder"]], keywords.get("tokenizer"))
    own = {
        key: keywords[key] for key in ("text", "tasks", "layers", "pooling", "pretokenized", "out")
    }
    return plan_extraction(name, settings=settings, **own), name


def _plan_sweep(keywords: Mapping[str, Any]) -> SweepPlan:
    entries = encoder_entries(keywords)
    protocol = protocol_option(keywords["protocol"], keywords.get("probe"))
    plan = plan_sweep(entries, protocol, keywords["out"], keywords["metric"], keywords["test_on"])
    for encoder_plan in plan.encoder_plans:
        pending = sum(task_plan.unsaved_count for task_plan in encoder_plan.task_plans)
        store = encoder_plan.extractor.path
        logger.debug(
            f"{encoder_plan.entry.label} has {pending} cell(s) to score. Its store is {store}."
        )
    return plan
