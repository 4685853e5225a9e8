"""Exporting a variant: write a sentence-transformers folder, check it, and move it into place."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from layerprobe.core.devices import exact_arithmetic
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.files import local_path
from layerprobe.core.mapped import run_and_unmap
from layerprobe.core.messages import logger, warn
from layerprobe.exporter.fitted import FittingRun
from layerprobe.exporter.head import ProbeHead
from layerprobe.exporter.spec import ExportSpec, plan_export
from layerprobe.exporter.verification import ReferenceVectors
from layerprobe.extraction.corpus import Corpus
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.parsing import PoolingOptions
from layerprobe.trained.predictor import Predictor


def export_model(
    name: str,
    layers: str,
    pooling: str | None,
    out: str | Path,
    text: str | Path | Iterable[str] | None,
    settings: Settings,
    probe: Predictor | None = None,
    run: FittingRun | None = None,
) -> str:
    """Export one variant of an encoder, and return a description of the saved model.

    The folder appears only once the model has been reloaded and has given layerprobe's vectors.

    Args:
        name: The encoder, which must be a Hugging Face model.
        layers: The layer, or the average of layers, as for `--layers`.
        pooling: The pooling, or None for the encoder's default.
        out: The folder to write, which must be absent or empty.
        text: Further sentences to check the model on, or a file of them.
        settings: The encoder's options and device.
        probe: A probe to put on top, which brings its own pooling and encoder's options.
        run: The run that fitted the pooling's steps, if it has any and there is no probe.
    """
    target = local_path(out).resolve()
    _require_free(target)
    if not find_spec("sentence_transformers"):
        raise LayerprobeError(
            "Export needs sentence-transformers: pip install 'layerprobe[export]'"
        )
    if isinstance(text, str | Path):
        text = local_path(text)
    extra_texts = [] if text is None else Corpus.of_text(text, False).rows
    if probe is None:
        encoder = settings.open_encoder(name)
        spec = plan_export(encoder, layers, pooling, settings.pooling_options, run=run)
        _warn_of_run(spec, run)
    else:
        head = ProbeHead.of(probe, name, settings)
        encoder = head.checked_encoder(layers, pooling, settings.special_tokens)
        options = PoolingOptions(probe.info.source.special_tokens)
        spec = plan_export(encoder, layers, head.pooling, options, head)
    width = encoder.layer_spec.widths[str(max(spec.states))]
    device = str(encoder.networks[0].device)
    whole = set(encoder.networks[0].taps) == set(encoder.layer_spec.widths)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, so that the last step is a rename.
    with TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch, exact_arithmetic():
        reference = ReferenceVectors.compute(encoder, spec, extra_texts, Path(scratch) / "store")
        encoder.unload()
        folder = Path(scratch) / "model"
        with _quiet():
            description = _build(spec, width, reference, device, folder, whole)
        _require_free(target)
        if target.exists():
            target.rmdir()
        folder.rename(target)
    return description


def _warn_of_run(spec: ExportSpec, run: FittingRun | None) -> None:
    """Warn if the run is of no use, or fitted the steps on what the model will not be given."""
    if run is None:
        return
    if spec.fitted is None:
        warn(f"Pooling {spec.variant.pooling.label} fits nothing, so {run.run.path} is not used.")
    elif run.run.info["tasks"][spec.fitted.task].get("conversations"):
        warn(
            f"The steps were fitted on the conversations of {spec.fitted.task}, but an exported "
            "model reads plain text. Its scores may not hold."
        )


def _require_free(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise LayerprobeError(
            f"{target} already exists, and export overwrites nothing. Choose another --out."
        )


def _build(
    spec: ExportSpec,
    width: int,
    reference: ReferenceVectors,
    device: str,
    folder: Path,
    whole: bool,
) -> str:
    """Write to `folder` the cheapest truncation that passes the check; return its description.

    `whole` says that the encoder loaded all its blocks, and so may not load with fewer.
    """
    # These import sentence-transformers, which is optional and slow to load.
    from layerprobe.exporter.folder import write_folder
    from layerprobe.exporter.model_card import describe_export, write_card
    from layerprobe.exporter.truncation import FullModel, truncations

    full_model, failure = FullModel(spec, whole=whole), None
    for truncation in truncations(spec):
        if failure:
            logger.info(
                f"With {truncation.blocks - 1} blocks, {first_line(failure)}. Keeping one more."
            )
            shutil.rmtree(folder, ignore_errors=True)
        try:
            full_model.save(truncation, folder)
            write_folder(spec, truncation, width, folder)
            agreement = run_and_unmap(partial(reference.check, folder, device))
        except OSError:
            raise
        except Exception as error:  # noqa: BLE001 (a cut model may raise anything)
            failure = error
        else:
            description = describe_export(spec, truncation, agreement, folder)
            write_card(spec, description, folder)
            return description
    assert failure is not None
    raise LayerprobeError(
        f"The export of {spec.label} failed its check, so nothing was saved: "
        f"{first_line(failure)}. Try it without a template or at another layer, or get the "
        "vectors with `layerprobe extract` and `layerprobe pool`."
    ) from failure


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence transformers for a while.

    It would report each block that was cut off as an unexpected weight, and draw a bar for every
    load and save.
    """
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
