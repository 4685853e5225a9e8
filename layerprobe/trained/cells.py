"""Keeps a trained probe among its cell's saved arrays, and gets it back from a run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from layerprobe.analysis.cells import ScoredCell
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.messages import logger
from layerprobe.datasets.examples import Examples
from layerprobe.datasets.user.columns import SPAN_ROLES
from layerprobe.evaluation.final_probe import FinalProbe
from layerprobe.evaluation.kinds import task_kind
from layerprobe.evaluation.protocols import Protocol
from layerprobe.pooling.steps import StepParameters
from layerprobe.pooling.variants import Variant
from layerprobe.probes.features import PIECES
from layerprobe.probes.fit_types import GRADES
from layerprobe.results.cell import CellResult
from layerprobe.results.lookup import shown_names
from layerprobe.results.reading import Run
from layerprobe.results.warnings import saved_warnings
from layerprobe.store.part import ArrayName, Part
from layerprobe.trained.info import ProbeInfo
from layerprobe.trained.predictor import Predictor
from layerprobe.trained.probe import TrainedProbe
from layerprobe.trained.source import EncoderSource, encoder_identity
from layerprobe.trained.tensors import ProbeTensors

_RECORD_BYTES = 1200  # of a probe's fields in the cell's record, and of its arrays' headers


def with_probe(
    result: CellResult,
    final: FinalProbe | None,
    examples: Examples,
    protocol: Protocol,
    variant: Variant,
    steps: list[StepParameters],
    part: Part,
) -> CellResult:
    """Add the probe to a cell's details and arrays, or else the reason that it has none.

    `steps` are the parameters of the variant's fitted steps, and its vectors came from `part`.
    """
    if final is None or final.fitted.weights is None:
        reason = "trains no classifier or regressor"
        if final is not None:
            reason = f"was scored by {protocol.name}, whose probe is not linear or gives no weights"
        elif package := task_kind(examples.task).scored_by:
            reason = f"was scored by {package}, which keeps no classifier"
        return result._replace(details={**result.details, "no_probe": reason})
    weights = final.fitted.weights
    if not examples.classes:
        weights = weights.rescaled(float(final.offset), float(final.scale))
    arrays = ProbeTensors(weights, steps).arrays()
    fields = {
        **input_fields(examples),
        "predicts": _output_kind(examples),
        "thresholds": None if final.thresholds is None else final.thresholds.tolist(),
        "classes": list(examples.classes),
        "positive": examples.positive if examples.is_binary else None,
        "gives_logits": protocol.setup_for(examples.task).probe.gives_logits,
        "is_refitted": final.is_refitted,
        "converged": final.fitted.converged,
        "penalty": float(final.penalty),
        "training_rows": len(final.train),
        "layer_names": list(variant.choice.layers),
        "combination": variant.choice.combination,
        "poolers": [pooler.key for pooler in variant.pooling.poolers],
        "token_dtypes": token_dtypes(variant, part),
    }
    details = {**result.details, "probe": fields, "probe_arrays": list(arrays)}
    return result._replace(details=details, arrays={**result.arrays, **arrays})


def input_fields(examples: Examples) -> dict[str, object]:
    """Return the fields of a saved probe that say how it reads a table of new texts."""
    span_roles = () if examples.spans is None else SPAN_ROLES[: examples.sides]
    return {
        "inputs": _input_kind(examples),
        "span_columns": [examples.task.options.get(role, role) for role in span_roles],
        "pairs": examples.task.pairs,
        "pretokenized": examples.is_pretokenized,
        "trims": examples.is_trimmed,
        "whitespace": examples.task.options.get("whitespace"),
        "text_columns": list(examples.text_columns),
    }


def _input_kind(examples: Examples) -> str:
    """Return what a row is for a task's probe, apart from any spans."""
    if examples.words is not None:
        return "words"
    if examples.conversations is not None:
        return "conversations"
    return "pairs" if examples.sides > examples.spans_per_text else "texts"


def _output_kind(examples: Examples) -> str:
    """Return the key in `OUTPUTS` of what a task's probe predicts."""
    if examples.is_multilabel:
        return "labels"
    return "class" if examples.classes else "number"


def token_dtypes(variant: Variant, part: Part) -> dict[str, str]:
    """Return what each layer was rounded to, which is float32 where float16 overflowed."""
    dtypes = {}
    for pooled in variant.pooled_layers:
        names = ArrayName(pooled.layer, pooled.pooling), ArrayName(pooled.layer)
        array = next(array for array in map(part.array, names) if array is not None)
        dtypes[pooled.layer] = array.layout.token_dtype
    return dtypes


def saved_probe_bytes(examples: Examples, protocol: Protocol, variant: Variant) -> int:
    """Return about how much disk a cell's probe takes, without its pooling's fitted steps."""
    kind = task_kind(examples.task)
    if not kind.uses_protocol_probe or protocol.obstacle(examples.task):
        return 0
    setup = protocol.setup_for(examples.task)
    outputs, hidden = len(examples.classes) or 1, 0
    if setup.probe.takes_steps:
        outputs, hidden = len(examples.classes) or GRADES, setup.training.hidden
    features = variant.width // (variant.mixed or 1) * PIECES[examples.task.pairs]
    values = (features + outputs) * hidden if hidden else features * outputs
    names = sum(len(name) + 16 for name in examples.classes)
    return 4 * values + names + _RECORD_BYTES


def probe_of_run(run: Run, cells: Sequence[ScoredCell]) -> TrainedProbe:
    """Return the probe of the first of these cells that has the highest dev score."""
    if all(cell.transfer for cell in cells) and (transfer := cells[0].transfer):
        raise LayerprobeError(
            f"{cells[0].task} tests the probe of {transfer.source}. Name that as the task."
        )
    best: dict[str, ScoredCell] = {}
    for cell in (cell for cell in cells if cell.transfer is None):
        if cell.task not in best or _dev(cell) > _dev(best[cell.task]):
            best[cell.task] = cell
    records = {cell: run.folder.record(cell.files[cell.metric][1]) for cell in best.values()}
    candidates = [cell for cell, record in records.items() if "no_probe" not in (record or {})]
    if len(candidates) > 1:
        tasks = ", ".join(shown_names(run, "task", (cell.task for cell in candidates)))
        raise LayerprobeError(f"{run.path} has several tasks. Name one as the task: {tasks}.")
    cell = (candidates or list(records))[0]
    probe = _read(run, cell, records[cell])
    if run.info["finished_cells"] < run.info["cells"]:
        logger.warning(f"{run.path} is unfinished, so the probe is chosen among finished cells.")
    if probe.is_refitted:
        logger.info(f"{cell.task} was cross-validated, so its probe was refitted on all rows.")
    return probe


def _dev(cell: ScoredCell) -> float:
    return -math.inf if cell.dev is None else cell.dev


def _read(run: Run, cell: ScoredCell, record: Mapping[str, Any] | None) -> TrainedProbe:
    """Return a cell's probe, or raise an error that says how to get one."""
    where = f"{cell.task}, layers {cell.layers}, pooling {cell.pooling}"
    if record is None:
        raise LayerprobeError(
            f"The files of {where} in {run.path} are missing or damaged. Run the sweep again to "
            "mend them."
        )
    if "no_probe" in record:
        raise LayerprobeError(
            f"There is no probe to get: {cell.task} {record['no_probe']}. Sweep a task with "
            "classes or scores under --protocol logistic."
        )
    if "probe" not in record:
        raise LayerprobeError(
            f"{run.path} has no weights for {where}, since that cell was scored by an earlier "
            "release, or as a control or further seed. To train it again, repeat the sweep with "
            f"--layers {cell.layers} --pooling {cell.pooling} --protocol {cell.protocol} and a new "
            "folder as --out. Activations that are still in the cache are reused."
        )
    about = run.info["encoders"][cell.encoder]
    layers, test = list(record["probe"]["token_dtypes"]), cell.test
    scores = {"dev": cell.dev, "test": test.value, "ci_low": test.low, "ci_high": test.high}
    source, spec = EncoderSource(**about["source"]), LayerSpec(**about["anatomy"])
    if not any(key.startswith("sif.") for key in record["probe"]["poolers"]):
        source = replace(source, word_counts=None)
    info = ProbeInfo(
        **record["probe"],
        task=cell.task,
        protocol=cell.protocol,
        encoder=cell.encoder,
        layers=cell.layers,
        pooling=cell.pooling,
        widths={layer: spec.widths[layer] for layer in layers},
        axes={layer: axis for layer, axis in spec.axes.items() if layer in layers},
        head_counts={layer: spec.head_count(layer) for layer in layers if spec.head_count(layer)},
        chat_key=about["chat_key"] if record["probe"]["inputs"] == "conversations" else "",
        source=source,
        identity=encoder_identity(about),
        metric=cell.metric,
        scores={k: None if v is None or math.isnan(v) else float(v) for k, v in scores.items()},
        warnings=[
            warning.text
            for warning in saved_warnings(run.info)
            if warning.task in ("", cell.task) and warning.encoder in ("", cell.encoder)
        ],
        versions=run.info["versions"],
    )
    arrays = run.folder.arrays(record["predictions"], record["probe_arrays"])
    return TrainedProbe(Predictor(info, ProbeTensors.from_arrays(arrays)))
