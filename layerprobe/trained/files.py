"""Writes and reads a saved probe's folder: probe.json, and its tensors as safetensors."""

import hashlib
import shutil
from dataclasses import asdict, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError
from safetensors.numpy import load, save

from layerprobe.core.errors import LayerprobeError, check_choice, check_format_version, first_line
from layerprobe.core.files import read_json, write_bytes, write_json
from layerprobe.core.textfile import read_bytes
from layerprobe.trained.info import ProbeInfo
from layerprobe.trained.outputs import OUTPUTS
from layerprobe.trained.source import EncoderSource
from layerprobe.trained.tensors import ProbeTensors

FORMAT, FORMAT_VERSION = "layerprobe-probe", 1
_INFO, _TENSORS, _WORD_COUNTS = "probe.json", "probe.safetensors", "word-counts.txt"


def write_probe(folder: Path, info: ProbeInfo, tensors: ProbeTensors) -> None:
    """Write a folder that is new or empty, or holds an earlier probe, which is then replaced."""
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not is_free and (read_json(folder / _INFO) or {}).get("format") != FORMAT:
        raise LayerprobeError(
            f"{folder} already exists, and is not a saved probe. Choose a new or empty folder."
        )
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # All is written beside the target first, so that a full disk costs no earlier probe.
    with TemporaryDirectory(prefix=".probe-", dir=folder.parent) as scratch:
        draft, counts = Path(scratch), info.source.word_counts
        if counts is not None:
            shutil.copyfile(counts, draft / _WORD_COUNTS)
            info = replace(info, source=replace(info.source, word_counts=_WORD_COUNTS))
        data = save(tensors.arrays())
        write_bytes(draft / _TENSORS, data)
        header = {"format": FORMAT, "format_version": FORMAT_VERSION}
        write_json(draft / _INFO, {**header, **asdict(info), "tensors_sha256": _sha256(data)})
        folder.mkdir(exist_ok=True)
        for file in sorted(draft.iterdir(), key=lambda file: file.name == _INFO):
            shutil.move(file, folder / file.name)


def read_probe(folder: Path) -> tuple[ProbeInfo, ProbeTensors]:
    """Read a probe's folder, or raise if it is none, is damaged or has a newer format."""
    again = "Copy the folder again, or save it anew with `layerprobe export-probe RUN --out DIR`."
    if not (folder / _INFO).is_file():
        found = (
            "is a run, not a saved probe" if (folder / "run.json").is_file() else f"has no {_INFO}"
        )
        raise LayerprobeError(
            f"{folder} {found}. `layerprobe export-probe RUN --out DIR` saves a run's probe."
        )
    saved = read_json(folder / _INFO) or {}
    if saved.get("format") != FORMAT:
        raise LayerprobeError(f"{folder / _INFO} is damaged, or is not layerprobe's. {again}")
    check_format_version(folder, saved.get("format_version"), FORMAT_VERSION)
    data = read_bytes(folder / _TENSORS)
    if _sha256(data) != saved.get("tensors_sha256"):
        raise LayerprobeError(f"{folder / _TENSORS} is damaged, or is another probe's. {again}")
    try:
        source = EncoderSource(**saved["source"])
        if source.word_counts is not None:
            source = replace(source, word_counts=str(folder.resolve() / source.word_counts))
        known = {
            field.name: saved[field.name] for field in fields(ProbeInfo) if field.name in saved
        }
        info, tensors = (
            ProbeInfo(**{**known, "source": source}),
            ProbeTensors.from_arrays(load(data)),
        )
    except (KeyError, TypeError, SafetensorError) as error:
        raise LayerprobeError(f"{folder} is damaged ({first_line(error)}). {again}") from error
    check_choice(f"value of 'predicts' in {folder / _INFO}:", info.predicts, OUTPUTS)
    return info, tensors


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
