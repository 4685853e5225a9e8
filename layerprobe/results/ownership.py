"""Tells the files that layerprobe wrote from a user's own, which it must never overwrite."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import files_in, read_json, write_json

FIGURE_MARK = "Drawn by layerprobe"
"""The text in the metadata of layers.png that shows that layerprobe wrote it."""
PAGE_MARK = " · layerprobe</title>"
"""The text near the start of report.html that shows that layerprobe wrote it."""
_LIST_NAME = ".layerprobe-files.json"
_HEAD_BYTES = 1 << 14


def check_replaceable(path: Path, mark: str) -> None:
    """Raise unless `path` is absent, empty, or a file that has `mark` near its start."""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and mark.encode() not in head:
            raise overwrite_error(path)
    elif path.exists():
        raise overwrite_error(path)


def overwrite_error(path: Path, next_step: str = "Choose another --out") -> LayerprobeError:
    """Return the error for a user's file that a command would overwrite."""
    return LayerprobeError(
        f"{path} was not written by layerprobe, and this command would overwrite it. {next_step}, "
        "or move that file away."
    )


@contextmanager
def adding_files(
    folder: Path, next_step: str, *, assume_ours: bool = False, but: Sequence[str] = ()
) -> Iterator[Path]:
    """Yield an empty folder, and afterwards move its files into `folder`.

    If one of them would overwrite a user's file, none is moved, and the error suggests `next_step`.
    A hidden list in `folder` names the files that layerprobe wrote. Where there is no such list,
    `assume_ours` says that an earlier release, which kept none, wrote the files of these names,
    except those that match a pattern in `but`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".layerprobe-", dir=folder) as temporary:
        yield Path(temporary)
        names, listing = sorted(files_in(Path(temporary))), read_json(folder / _LIST_NAME)
        ours = listing["files"] if listing else []
        if assume_ours and not listing:
            ours = [name for name in names if not any(map(Path(name).match, but))]
        for name in names:
            if name not in ours and (folder / name).exists():
                raise overwrite_error(folder / name, next_step)
        write_json(folder / _LIST_NAME, {"files": sorted({*ours, *names})})
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Path(temporary, name).replace(folder / name)
