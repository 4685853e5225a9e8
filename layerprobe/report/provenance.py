"""Describes how the scores came about: protocol, data, encoders, versions, and whom to cite."""

from collections.abc import Iterable, Mapping
from typing import Any

from layerprobe.metrics.registry import METRICS, plugin_metrics
from layerprobe.probes.registry import get_probe, probe_names
from layerprobe.report.comparable_runs import ComparableRuns
from layerprobe.report.tables import ReportTable, TableNumber, TableValue
from layerprobe.results.protocols import SavedProtocol, tasks_by_protocol, tasks_without_protocol

_FIGURES = {
    "cka": "Linear CKA: Kornblith, Norouzi, Lee and Hinton 2019",
    "correlations": "Probing against downstream tasks: Perone, Silveira and Paula 2018",
}


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


def _names(runs: ComparableRuns, tasks: Iterable[str]) -> str:
    """List tasks by their names. One without a finished cell has only its label."""
    return ", ".join(runs.task_names.get(task, task) for task in tasks)


def describe_protocol(runs: ComparableRuns) -> str:
    """Return a few sentences on each protocol and its probe."""
    by_name, sentences = tasks_by_protocol(runs.protocols), []
    for name, tasks in by_name.items():
        where = f", on {_names(runs, tasks)}" if len(by_name) > 1 else ""
        sentences.append(f"Protocol {name}{where}. {_describe_probe(runs.protocols[tasks[0]])}")
    if untrained := tasks_without_protocol(runs.tasks):
        if len(untrained) == len(runs.tasks):
            sentences.clear()
        sentences.append(f"Nothing is trained on {_names(runs, untrained)}.")
    if any("documents" in about for about in runs.tasks.values()):
        sentences.append("A search ranks all documents by cosine, and is scored as in trec_eval.")
    return " ".join(sentences)


def _describe_probe(protocol: SavedProtocol) -> str:
    if not protocol["probe"]:
        return "That package does the scoring, by each task's own rules."
    probe = f"the probe {protocol['probe']}, from a plugin that is not installed"
    if "estimator" in protocol:
        probe = protocol["estimator"]["description"]
    elif protocol["probe"] in probe_names():
        record = get_probe(protocol["probe"])
        probe = record.title
        if record.takes_steps:
            probe += f" ({_pairs(protocol['training'])})"
    return f"Classifiers: {probe}. Tasks that are cross-validated have {protocol['kfold']} folds."


def provenance_tables(runs: ComparableRuns) -> list[ReportTable]:
    """Return the tables that list the data, the encoders and the runs."""
    data: list[list[TableValue]] = [
        [
            runs.task_names[task],
            task,
            about["data"] + (f", subsample (--limit {about['limit']})" if about["limit"] else ""),
            TableNumber(about["examples"], digits=0),
            about["metric"],
            about["hash"][:12],
        ]
        for task, about in runs.tasks.items()
    ]
    encoders = {
        label: [
            runs.encoder_names.get(label, label),
            label,
            *(str(about["options"][name]) for name in ("precision", "dtype", "seed")),
            about["key"][:12],
        ]
        for run in runs.members
        for label, about in run.info["encoders"].items()
    }
    run_rows = [
        [
            run.path.resolve().name,
            run.info["written"],
            ", ".join(map(str, run.info["hardware"])),
            _pairs(run.info["versions"]),
        ]
        for run in runs.members
    ]
    of_data = ["Task", "In results.csv", "Data", "Examples", "Main metric", "Hash"]
    of_encoders = ["Encoder", "In results.csv", "Precision", "Storage", "Seed", "Store key"]
    made = [
        ReportTable("data", "Data", "", of_data, data),
        ReportTable("stores", "Encoders", "", of_encoders, list(encoders.values())),
        ReportTable("runs", "Runs", "", ["Run", "Written", "Hardware", "Versions"], run_rows),
    ]
    return [table for table in made if table.rows]


def citations(runs: ComparableRuns, figures: Mapping[str, object]) -> list[str]:
    """Return the citations of the tasks, metrics and figures that the report uses."""
    tasks: dict[str, list[str]] = {}
    for task, about in runs.tasks.items():
        if about["citation"]:
            tasks.setdefault(about["citation"], []).append(task)
    metrics = {metric for cell in runs.cells for metric in cell.scores}
    found = [f"{_names(runs, cited)}: {citation}" for citation, cited in tasks.items()]
    if any(protocol["comparable"] and protocol["probe"] for protocol in runs.protocols.values()):
        found.append("SentEval: Conneau and Kiela 2018")
    used = [metric for name, metric in (METRICS | plugin_metrics()).items() if name in metrics]
    found += dict.fromkeys(metric.citation for metric in used if metric.citation)
    return found + [text for key, text in _FIGURES.items() if figures[key]]
