"""Finding, downloading and unpacking a SavedModel folder."""

import shutil
import tarfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from layerprobe.core.downloads import download_folder, fetch
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.hashing import digest, file_sha256

MODELS = {
    "use-dan": ("universal-sentence-encoder", 4),
    "use-transformer": ("universal-sentence-encoder-large", 5),
}
"""Each one's name on TF Hub, and its newest version."""
HUB = "https://tfhub.dev/google"
GRAPH = "saved_model.pb"


def locate(name: str, version: str, weights: Path | None) -> Path:
    """Return the folder that holds `GRAPH`: the one at `weights`, or else downloaded.

    `weights` may be a folder, the graph's file, or an archive, which is unpacked into the download
    folder.
    """
    model, _ = MODELS[name]
    if weights is None:
        return _download(model, version)
    if weights.name in (GRAPH, "tfhub_module.pb") and weights.is_file():
        return _model_in(weights.parent)
    stem = f"{model}_{version}"
    official = [weights / path for path in (stem, f"{stem}.tar.gz", f"{model}/{version}")]
    weights = next(filter(Path.exists, official), weights)
    if weights.is_dir():
        return _model_in(weights)
    if not weights.is_file():
        raise LayerprobeError(
            f"--weights {weights} does not exist. Name the folder that holds {GRAPH}, or its "
            ".tar.gz or .zip archive."
        )
    folder = download_folder() / "use" / file_sha256(weights)[:20]
    if not folder.is_dir():
        _unpack(weights, folder)
    return _model_in(folder)


def fingerprint(folder: Path) -> str:
    """Return a hash of the graph, its variables and its vocabularies."""
    paths = [folder / GRAPH, *folder.glob("variables/variables.*"), *folder.glob("assets/**/[!.]*")]
    files = filter(Path.is_file, paths)
    return digest({path.relative_to(folder).as_posix(): file_sha256(path) for path in files})


def _model_in(folder: Path, shown: Path | None = None) -> Path:
    """Return the one folder with a graph, at most two levels down. Errors name `shown`, if set."""
    if (folder / GRAPH).is_file():
        return folder
    found = sorted([*folder.glob(f"*/{GRAPH}"), *folder.glob(f"*/*/{GRAPH}")])
    if len(found) != 1:
        seen = ", ".join(path.relative_to(folder).as_posix() for path in found) or "none"
        raise LayerprobeError(
            f"{shown or folder} must hold exactly one {GRAPH}; found {seen}. "
            "Pass one TF Hub module or SavedModel as --weights."
        )
    return found[0].parent


def _download(model: str, version: str) -> Path:
    folder = download_folder() / "use" / f"{model}_{version}"
    if not folder.is_dir():
        archive = folder.with_name(f"{folder.name}.tar.gz")
        url = f"{HUB}/{model}/{version}?tf-hub-format=compressed"
        manual = f"Get version {version} of {model} from Kaggle Models, and pass it as --weights."
        # No checksums are published, so unpacking is the check.
        fetch([url], archive, lambda new: _unpack(new, folder), manual)
        if not folder.is_dir():  # the archive was there already
            _unpack(archive, folder)
        archive.unlink(missing_ok=True)
    return _model_in(folder)


def _unpack(archive: Path, folder: Path) -> None:
    """Unpack `archive` into `folder`, which appears complete or not at all."""
    temporary = folder.with_name(f".{uuid.uuid4().hex[:8]}-{folder.name}")
    try:
        for name, content in _members(archive):
            path = PureWindowsPath(name)  # it knows both separators, and drives
            if content is None or path.anchor or ".." in path.parts:
                raise LayerprobeError(
                    f"{archive} holds '{name}', which is a link or lies outside its folder. "
                    "Use an archive of plain files."
                )
            target = temporary.joinpath(*path.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file, 1 << 20)
        _model_in(temporary, archive)
        try:
            temporary.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another process was quicker
                raise
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise LayerprobeError(
            f"{archive} is truncated or not a tar or zip archive ({first_line(error)}). "
            "Download it again."
        ) from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Yield the name of each member but folders, with its content if it is a plain file."""
    if zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, zipped.open(entry)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if not member.isdir():
                yield member.name, tar.extractfile(member) if member.isfile() else None
