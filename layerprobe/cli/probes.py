"""The `export-probe` and `predict` commands."""

from typing import Annotated

from typer import Argument, Option

from layerprobe.cli.options import RunArgument
from layerprobe.core.messages import logger


def export_probe(
    run: RunArgument,
    out: Annotated[
        str, Option(metavar="DIR", help="The folder to write: new, empty, or an earlier probe's.")
    ],
    task: Annotated[
        str | None, Option(metavar="NAME", help="The probe's task, if the run has several.")
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="Its encoder. Default: the best on dev.")
    ] = None,
    layers: Annotated[
        str | None, Option(metavar="LAYER", help="Its layer. Default: the best on dev.")
    ] = None,
    pooling: Annotated[
        str | None, Option(metavar="NAME", help="Its pooling. Default: the best on dev.")
    ] = None,
) -> None:
    """Save a probe that a sweep trained, to use on new texts.

    By default it is the one that scored best on dev (validation) data. `predict`, `export --probe`
    and Python's `layerprobe.load_probe` read the folder.

    Examples:
      layerprobe export-probe runs/tickets --out probe
    """
    from layerprobe.report.results import Results

    probe = Results(run).probe(task, encoder=encoder, layers=layers, pooling=pooling)
    probe.save(out)
    print(probe, flush=True)
    logger.info(f"Saved the probe in {out}")


def predict(
    probe: Annotated[str, Argument(metavar="PROBE", help="A folder that `export-probe` wrote.")],
    file: Annotated[
        str,
        Argument(
            metavar="FILE",
            help="A table, or a text on each line. FILE@text=COLUMN names the column.",
        ),
    ],
    out: Annotated[str, Option(metavar="FILE", help="The CSV file to write.")] = "predictions.csv",
    encoder: Annotated[
        str | None, Option(metavar="DIR", help="The encoder's folder, if it has moved.")
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="PATH", help="The sweep's --weights, if they have moved.")
    ] = None,
    device: Annotated[
        str, Option(metavar="NAME", help="Where to run the encoder: auto, cpu, mps or cuda.")
    ] = "auto",
    allow_changed: Annotated[
        bool, Option("--allow-changed", help="Only warn if the encoder differs from the sweep's.")
    ] = False,
) -> None:
    """Label new texts with a saved probe.

    It writes the file's rows, each with its prediction and that prediction's probability.

    Examples:
      layerprobe predict probe new.csv@text=body --out predictions.csv
    """
    from layerprobe.trained.predict_file import predict_file
    from layerprobe.trained.probe import load_probe, predictor_of

    loaded = load_probe(probe).use_encoder(
        encoder, weights=weights, device=device, allow_changed=allow_changed
    )
    logger.info(str(loaded))
    rows = predict_file(predictor_of(loaded), file, out)
    logger.info(f"Saved {rows:,} predictions in {out}")
