"""Runs a paper's encoders, one at a time, with one sweep for each protocol."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import atomic_write, local_path
from layerprobe.core.messages import logger
from layerprobe.extraction.settings import Settings
from layerprobe.reproduce.paper import Paper, PaperRow
from layerprobe.reproduce.report import check_output_folder, write_paper_report
from layerprobe.results.reading import Run
from layerprobe.runner.entries import EncoderEntry
from layerprobe.runner.running import run_encoders
from layerprobe.runner.sweep_plan import SweepPlan
from layerprobe.runner.sweep_planning import plan_sweep
from layerprobe.store.root import parts_of


def output_folder(paper: Paper, settings: Settings, out: str | None) -> Path:
    """Return the folder that `--out` names, or by default one in ./runs."""
    limit = f"_limit-{settings.limit}" if settings.limit else ""
    return local_path(out or Path("runs", paper.path.stem + limit))


def run_paper(paper: Paper, settings: Settings, out: Path) -> tuple[str, list[SweepPlan]]:
    """Run a paper and write its report. Return that text, and the sweeps with their failures."""
    check_output_folder(paper, out)
    entries, missing = _open_encoders(
        paper, replace(settings, cache=settings.cache or out / "stores")
    )
    sweeps = {}
    for name in dict.fromkeys(table.protocol for table in paper.tables):
        wanted = [
            entries[row].on([task.name for task in paper.tasks(table)])
            for table in paper.tables
            if table.protocol == name and paper.tasks(table)
            for row in paper.rows[table.rows]
            if row in entries
        ]
        if wanted:
            protocol = paper.protocol(name)
            sweeps[name] = plan_sweep(wanted, protocol, out / protocol.name)
    check_sweeps_fit(list(sweeps.values()), emptied=settings.cache is None)
    results: dict[str, Run] = {}
    for store in dict.fromkeys(entry.extractor.path for entry in entries.values()):
        for name, sweep in sweeps.items():
            plans = [plan for plan in sweep.encoder_plans if plan.extractor.path == store]
            results[name] = run_encoders(sweep, plans)
        if settings.cache is None:  # all the stores together would outgrow an ordinary disk
            for part in parts_of(store):
                part.drop_arrays()
    with atomic_write(out / "study.toml") as copy:
        copy.write_bytes(paper.path.read_bytes())
    return write_paper_report(paper, entries, missing, results, out), list(sweeps.values())


def check_sweeps_fit(sweeps: Sequence[SweepPlan], *, emptied: bool) -> None:
    """Raise if the sweeps would not fit on disk.

    If each store is `emptied` once it is scored, it only has to fit alone.
    """
    for sweep in sweeps:
        if emptied:
            for plan in sweep.encoder_plans:
                sweep.estimate([plan]).check()
        else:
            sweep.estimate(sweep.encoder_plans).check()


def _open_encoders(
    paper: Paper, settings: Settings
) -> tuple[dict[PaperRow, EncoderEntry], dict[str, str]]:
    """Return the entry of each row that can run, and the reason why each other encoder cannot."""
    entries: dict[PaperRow, EncoderEntry] = {}
    missing = {name: system.absent for name, system in paper.encoders.items() if system.absent}
    for row in (row for rows in paper.rows.values() for row in rows):
        if row.encoder in missing:
            continue
        system = paper.encoders[row.encoder]
        row_settings = replace(settings, weights=system.weights, options=system.set)
        entry = EncoderEntry(row.encoder, row_settings, layers=row.layers, pooling=row.pooling)
        try:
            if len(entry.variants) != 1:
                raise LayerprobeError(f"Row '{row.title}' must name one variant. Mend the study.")
        except LayerprobeError as error:
            if any(pin.startswith(f"{row.encoder}:") for pin in paper.changed):
                raise  # it was asked for by name, and the fault may lie in its --set
            missing[row.encoder] = str(error)
            logger.warning(f"Leaving {row.encoder} out. {error}")
        else:
            entries[row] = entry
            entry.extractor.encoder.unload()
    if not entries:
        reasons = "".join(f"\n- {name}: {reason}" for name, reason in missing.items())
        raise LayerprobeError(f"No system of the study can run.{reasons}")
    return entries, missing
