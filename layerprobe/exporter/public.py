"""Defines the public function `layerprobe.export`, which the command of that name calls."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import torch

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.progress import showing_progress
from layerprobe.core.value_types import NAME, PATH, SENTENCES, SWITCH, TEXT, ValueType, is_path
from layerprobe.exporter.fitted import FittingRun
from layerprobe.exporter.writing import export_model
from layerprobe.extraction.settings import Settings
from layerprobe.keywords import public
from layerprobe.results.reading import Run
from layerprobe.trained.probe import TrainedProbe, load_probe, predictor_of

_MODEL = ValueType("a Hugging Face model's name or folder", is_path, str)
_PROBE = ValueType(
    "a trained probe, or the folder of a saved one",
    lambda value: isinstance(value, TrainedProbe) or is_path(value),
)


@public(
    encoder=_MODEL,
    layers=NAME,
    out=PATH,
    pooling=TEXT,
    run=PATH,
    task=TEXT,
    probe=_PROBE,
    text=SENTENCES,
    progress=SWITCH,
)
def export(
    encoder: str | Path,
    *,
    layers: str | int,
    out: str | Path,
    pooling: str | None = None,
    run: str | Path | None = None,
    task: str | None = None,
    probe: TrainedProbe | str | Path | None = None,
    text: str | Path | Iterable[str] | None = None,
    weights: str | Path | None = None,
    options: Mapping[str, object] | None = None,
    special_tokens: str = "keep",
    device: str | torch.device = "auto",
    progress: bool = True,
) -> str:
    """Write an encoder, cut at a layer, as a sentence-transformers model, and check it.

    The folder appears only once the model has been loaded again and has given layerprobe's vectors.

    Args:
        encoder: A Hugging Face name or folder.
        layers: One layer or average, such as 6, -1, "output" or "avg:1+6".
        out: The folder to write. It must be new or empty.
        pooling: The pooling, such as "mean", "cls/l2" or "mean/whiten/dim128". By default, the
            encoder's own.
        run: The folder of the sweep that fitted the pooling's "/whiten" or "/standardize".
        task: The task on which it fitted them, if it has several.
        probe: A linear probe of these layers, or its folder. The model then gives its scores, and
            the pooling and the encoder's options are the probe's.
        text: More sentences to check the model on: a list, or a file with one on each line.
        weights: A local file or folder to use instead of the encoder's download.
        options: The encoder's own options, such as `{"max_length": 128}`.
        special_tokens: "keep" or "drop" tokens such as [CLS] when pooling.
        device: Where to check the model: "auto", "cpu", "mps" or "cuda".
        progress: Whether to draw progress bars.

    Returns:
        The description that is also in the model's card: what the model is, how closely it agreed,
        and what it takes to load it.

    Raises:
        LayerprobeError: If an argument is at fault, the format cannot express the variant, or the
            check fails.

    Example:
        >>> print(layerprobe.export("bert-base-uncased", layers=2, pooling="mean", out="shipped"))
    """
    settings = Settings.from_keywords(locals())
    if run is None and task is not None:
        raise LayerprobeError("--task names a task of a run. Name that with --run RUN.")
    if run is not None and probe is not None:
        raise LayerprobeError("A probe brings its own fitted steps, so leave out --run.")
    fitting_run = None if run is None else FittingRun(Run(run), task)
    if probe is not None and not isinstance(probe, TrainedProbe):
        probe = load_probe(probe)
    predictor = None if probe is None else predictor_of(probe)
    with showing_progress(progress):
        return export_model(
            str(encoder), str(layers), pooling, out, text, settings, predictor, fitting_run
        )
