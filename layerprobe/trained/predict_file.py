"""Writes a file's rows again with a probe's predictions, in bounded memory."""

import json
from collections.abc import Iterator, Sequence
from itertools import tee
from pathlib import Path

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path, path_in_errors
from layerprobe.core.lists import name_and_options
from layerprobe.core.messages import logger, warn
from layerprobe.core.progress import progress
from layerprobe.datasets.user.text_table import TaskColumns, TextTable
from layerprobe.results.csvfile import write_csv
from layerprobe.trained.info import ProbeInfo
from layerprobe.trained.outputs import OUTPUTS, Scores
from layerprobe.trained.predictor import Predictor


def predict_file(predictor: Predictor, file: str, out: str | Path) -> int:
    """Predict on `FILE@KEY=VALUE`, write the CSV file `out` atomically, and return its rows.

    The whole input is read once before the model runs, so that a bad row costs no work.
    """
    info, target = predictor.info, local_path(out)
    name, pairs = name_and_options(file)
    path, options = local_path(name), dict(pair.split("=", 1) for pair in pairs)
    if target.suffix.lower() != ".csv" or target.is_dir():
        raise LayerprobeError(f"--out is {out}, but the output is CSV. Name a file ending in .csv.")
    if target.exists() and path.exists() and target.samefile(path):
        raise LayerprobeError(f"{out} is the input too. Choose another --out.")
    if info.whitespace:
        options.setdefault("whitespace", info.whitespace)
    sides, is_chat = 2 if info.inputs == "pairs" else 1, info.inputs == "conversations"
    task = TaskColumns(sides, info.text_columns, info.span_columns, is_chat)
    table = TextTable(path, options, task)
    count = table.check()
    logger.info(f"{path}: {count:,} rows; text from {' and '.join(map(repr, table.text_names))}.")
    logger.info(f"Predicting from layer {info.layers} of {predictor.encoder.label}.")
    added = ["prediction"]
    if info.classes and info.gives_logits:
        added.append("probability")
    elif info.classes:
        logger.warning(f"Protocol {info.protocol} gives no probabilities; logistic does.")

    def output_rows() -> Iterator[list[object]]:
        to_write, to_score = tee(table.rows())
        inputs = (row for _, row in to_score)
        if info.inputs == "words":
            inputs = (row._replace(texts=row.texts[0].split()) for row in inputs)
        with progress("Predicting", count, "rows") as advance:
            for scores, (cells, _) in zip(predictor.score_rows(inputs), to_write, strict=True):
                yield [*cells, *_predicted_cells(scores, info)[: len(added)]]
                advance(1)

    with path_in_errors(target):
        write_csv(target, [*_renamed(table.header), *added], output_rows())
    return count


def _predicted_cells(scores: Scores, info: ProbeInfo) -> list[object]:
    """Return a row's prediction and any probability.

    Those of words are joined by spaces, and those of several labels are JSON lists.
    """
    output = OUTPUTS[info.predicts]
    columns = [output.predict(scores, info).tolist()]
    if output.confidence is not None:
        columns.append(output.confidence(scores, info))
    if info.inputs == "words":
        return [" ".join(map(str, column)) for column in columns]
    cells = [column[0] for column in columns]
    return [json.dumps(c, ensure_ascii=False) if isinstance(c, list) else c for c in cells]


def _renamed(header: Sequence[str]) -> list[str]:
    """Return the input's column names, with a prefix on those that the output needs."""
    names = list(header)
    for position, name in enumerate(header):
        if name in ("prediction", "probability"):
            while names[position] in header:
                names[position] = f"input_{names[position]}"
            warn(f"The input has a column '{name}', which the output keeps as '{names[position]}'.")
    return names
