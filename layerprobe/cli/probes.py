"""The `export-probe` and `predict` commands."""

from typing import Annotated

from typer import Argument, Option

from layerprobe.core.messages import logger


def export_probe(
    run: Annotated[str, Argument(help="A sweep's folder.")],
    out: Annotated[str, Option(help="The folder to write: new, empty, or an earlier probe's.")],
    task: Annotated[str | None, Option(help="The probe's task, if the run has several.")] = None,
    encoder: Annotated[str | None, Option(help="Its encoder. Default: the best on dev.")] = None,
    layers: Annotated[str | None, Option(help="Its layers. Default: the best on dev.")] = None,
    pooling: Annotated[str | None, Option(help="Its pooling. Default: the best on dev.")] = None,
) -> None:
    """Save a run's trained probe, for `predict`, `export --probe` and `load_probe`."""
    from layerprobe.report.results import Results

    probe = Results(run).probe(task, encoder=encoder, layers=layers, pooling=pooling)
    probe.save(out)
    print(probe, flush=True)
    logger.info(f"Saved the probe in {out}")


def predict(
    probe: Annotated[str, Argument(help="A saved probe's folder.")],
    file: Annotated[
        str,
        Argument(help="A table, or a text on each line. FILE@text=COLUMN names the column."),
    ],
    out: Annotated[str, Option(help="The CSV file to write.")] = "predictions.csv",
    encoder: Annotated[str | None, Option(help="The encoder's folder, if it has moved.")] = None,
    weights: Annotated[
        str | None, Option(help="The sweep's --weights, if they have moved.")
    ] = None,
    device: Annotated[str, Option(help="Where to run the encoder: auto, cpu, mps, cuda.")] = "auto",
    allow_changed: Annotated[
        bool, Option("--allow-changed", help="Only warn if the encoder differs from the sweep's.")
    ] = False,
) -> None:
    """Write a file's rows with a saved probe's prediction and its probability."""
    from layerprobe.trained.predict_file import predict_file
    from layerprobe.trained.probe import load_probe, predictor_of

    loaded = load_probe(probe).use_encoder(
        encoder, weights=weights, device=device, allow_changed=allow_changed
    )
    logger.info(str(loaded))
    rows = predict_file(predictor_of(loaded), file, out)
    logger.info(f"Saved {rows:,} predictions in {out}")
