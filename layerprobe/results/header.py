"""Reading run.json, which says that a folder is a run, and of which format."""

from pathlib import Path
from typing import Any

from layerprobe.core.errors import LayerprobeError, check_format_version
from layerprobe.core.files import read_json

FORMAT, FORMAT_VERSION = "layerprobe-run", 1


def read_info(path: Path) -> dict[str, Any] | None:
    """The run.json in a folder, or None if it has none."""
    if not (path / "run.json").exists():
        return None
    if is_cut_short(path):
        raise LayerprobeError(
            f"{path / 'run.json'} is damaged. Run the sweep again to mend it; its cells are kept."
        )
    info = read_json(path / "run.json") or {}
    if info.get("format") != FORMAT:
        raise LayerprobeError(
            f"{path / 'run.json'} is damaged, or was not written by layerprobe. "
            "Move it away, or use another folder."
        )
    check_format_version(path, info.get("format_version"), FORMAT_VERSION)
    return info


def is_cut_short(path: Path) -> bool:
    """Whether run.json cannot be read, in a folder that is ours all the same."""
    if not (path / "run.json").is_file() or read_json(path / "run.json") is not None:
        return False
    return (path / "plan.json").is_file() and (path / "results.csv").is_file()
