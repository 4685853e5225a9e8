"""Writes the report of a reproduced paper: its tables, figures and list of settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from layerprobe.core.files import atomic_write, slug
from layerprobe.report.bar_chart import draw_bars
from layerprobe.report.markdown import markdown_table, plain
from layerprobe.reproduce.claims import JudgedClaim, VariantLabels, judge_claims
from layerprobe.reproduce.paper import Paper, PaperRow, PaperTable
from layerprobe.results.csvfile import write_csv
from layerprobe.results.footnotes import footnotes, task_marks
from layerprobe.results.ownership import overwrite_error
from layerprobe.results.reading import Run
from layerprobe.results.warnings import saved_warnings
from layerprobe.runner.entries import EncoderEntry


def _variant(entry: EncoderEntry) -> VariantLabels:
    return entry.label, entry.variants[0].choice.label, entry.variants[0].pooling.label


def _scores(
    paper: Paper, table: PaperTable, entries: Mapping[PaperRow, EncoderEntry], run: Run
) -> pd.DataFrame:
    """Return a table's scores, rows by tasks, under names that say what is not official."""
    values = run.table.set_index(["encoder", "layers", "pooling", "task", "metric"])["value"]
    marks, columns = task_marks(run.table), {}
    for task in paper.tasks(table):
        for metric in (metrics := paper.metrics(task)):
            name = metric if len(metrics) > 1 else task.name
            columns[f"{name} {marks.get(task.name, '')}".strip()] = task.name, metric
    rows = {}
    for row in paper.rows[table.rows]:
        if entry := entries.get(row):
            variant = _variant(entry)
            changed = [pin for pin in paper.changed if pin.startswith(f"{row.encoder}:")]
            remarks = [f"{pin.rpartition(':')[2]}={paper.option(pin)}" for pin in changed]
            if "=unofficial-" in entry.label:
                remarks.append("unofficial weights")
            title = f"{row.title} ({', '.join(remarks)})" if remarks else row.title
            rows[title] = [values.get((*variant, *column), np.nan) for column in columns.values()]
        else:
            rows[f"{row.title} (missing)"] = [np.nan] * len(columns)
    return pd.DataFrame.from_dict(rows, orient="index", columns=list(columns))


def _choices(paper: Paper) -> str:
    """Return a Markdown table of each setting, with its value and where that came from."""
    rows = []
    for setting in paper.choices:
        if setting.pin in paper.changed:
            source, why = "changed by --set", ""
        else:
            source, why = "stated by the paper" if setting.stated else "assumed", setting.why
        rows.append([setting.what, paper.value(setting), source, why])
    pinned = [setting.pin for setting in paper.choices]
    others = [pin for pin in paper.changed if pin not in pinned]
    rows += [[pin, paper.option(pin), "changed by --set", ""] for pin in others]
    return markdown_table(["Choice", "Value", "Source", "Why"], rows)


def _claims(judged_claims: Sequence[JudgedClaim]) -> list[str]:
    """Return the report's section on the paper's claims, as blocks of Markdown."""
    verdicts = [judged.verdict for judged in judged_claims]
    summary = (
        f"Of {len(verdicts)} rankings that the paper states in prose, this run agrees with "
        f"{verdicts.count('agrees')}, disagrees with {verdicts.count('disagrees')}, and cannot "
        f"tell for {verdicts.count('cannot tell')}. Each verdict rests on paired 95% intervals, "
        "which are corrected for the systems compared but not for the number of tasks or claims."
    )
    points = [
        f"- **{verdict.capitalize()}.** {plain(claim.says)}\n"
        f"  - Read as: {plain(claim.read_as)}\n"
        f"  - {plain(reason)}"
        for claim, verdict, reason in judged_claims
    ]
    return ["## The paper's claims", summary, "\n".join(points)]


def _table_files(table: PaperTable, out: Path) -> tuple[Path, Path]:
    """Return where a table's CSV file and figure go."""
    name = slug(table.name)
    return out / "tables" / f"{name}.csv", out / "figures" / f"{name}.png"


def check_output_folder(paper: Paper, out: Path) -> None:
    """Raise if the report would overwrite a file, in a folder where this paper has not yet run."""
    runs = [out / paper.protocol(table.protocol).name / "run.json" for table in paper.tables]
    if any(path.exists() for path in runs):
        return
    tables = [path for table in paper.tables for path in _table_files(table, out)]
    for path in [out / "report.md", out / "study.toml", *tables]:
        if path.exists() and not path.samefile(paper.path):
            raise overwrite_error(path)


def write_paper_report(
    paper: Paper,
    entries: Mapping[PaperRow, EncoderEntry],
    missing: Mapping[str, str],
    runs: Mapping[str, Run],
    out: Path,
) -> str:
    """Write report.md, tables/ and figures/, and return the report's text."""
    blocks = [f"# {plain(paper.title)}"]
    for table in paper.tables:
        csv, figure = _table_files(table, out)
        for path in (csv, figure):  # they must never show an earlier command's scores
            path.unlink(missing_ok=True)
        if not paper.tasks(table) or table.protocol not in runs:
            continue
        run = runs[table.protocol]
        scores, notes = _scores(paper, table, entries, run), footnotes(run.table, run.info)
        rows = scores.astype(object).where(scores.notna(), None).reset_index().to_numpy().tolist()
        write_csv(csv, ["system", *scores.columns], rows)
        shown = [
            [title, *("-" if value is None else f"{value:.2f}" for value in values)]
            for title, *values in rows
        ]
        blocks += [f"## {plain(table.title)}", markdown_table(["System", *scores.columns], shown)]
        if table.figure:
            draw_bars(scores, table.title, notes, figure)
            blocks.append(f"![{figure.stem}](figures/{figure.name})")
    if paper.claims:
        variants = {row: _variant(entry) for row, entry in entries.items()}
        blocks += _claims(judge_claims(paper, variants, runs))
    notes = [note for run in runs.values() for note in footnotes(run.table, run.info)]
    for run in runs.values():
        notes += [f"Warning: {warning.text}" for warning in saved_warnings(run.info)]
    if any("=unofficial-" in entry.label for entry in entries.values()):
        notes.append("unofficial weights: local files, which layerprobe check can test.")
    notes += [f"{name} is missing: {reason}" for name, reason in missing.items()]
    blocks += ["## Choices", _choices(paper), "## Encoders"]
    names = {entry.label: None for entry in entries.values()}
    blocks.append("\n".join(f"- {plain(label)}" for label in names))
    if notes:
        blocks += ["## Notes", "\n".join(f"- {plain(note)}" for note in dict.fromkeys(notes))]
    text = "\n\n".join(blocks)
    with atomic_write(out / "report.md") as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")
    return text
