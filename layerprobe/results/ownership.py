"""Telling the files that layerprobe wrote from a user's own, which it must never replace."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import files_in, read_json, write_json

FIGURE_MARK = "Drawn by layerprobe"
"""In the metadata of layers.png."""
PAGE_MARK = " · layerprobe</title>"
_LIST_NAME = ".layerprobe-files.json"
_HEAD_BYTES = 1 << 14


def check_replaceable(path: Path, mark: str) -> None:
    """Raise if `path` holds something, and `mark` is not near its start."""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and mark.encode() not in head:
            raise not_ours(path)
    elif path.exists():
        raise not_ours(path)


def not_ours(path: Path, advice: str = "Choose another --out") -> LayerprobeError:
    """The error for a user's file that is in the way."""
    return LayerprobeError(
        f"{path} was not written by layerprobe, and this command would overwrite it. {advice}, or "
        "move that file away."
    )


@contextmanager
def adding_files(folder: Path, advice: str, *, all_ours: bool = False) -> Iterator[Path]:
    """Yield an empty folder, whose files then move into `folder` unless one would replace a user's.

    A hidden list in `folder` names those that we wrote. Where there is no such list, `all_ours`
    says that an earlier release, which kept none, wrote the files of these names.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".layerprobe-", dir=folder) as temporary:
        yield Path(temporary)
        names, listing = sorted(files_in(Path(temporary))), read_json(folder / _LIST_NAME)
        ours = listing["files"] if listing else []
        if listing or not all_ours:
            for name in names:
                if name not in ours and (folder / name).exists():
                    raise not_ours(folder / name, advice)
        write_json(folder / _LIST_NAME, {"files": sorted({*ours, *names})})
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Path(temporary, name).replace(folder / name)
