"""Pinning a model's name or folder to exact files, without importing transformers."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, hf_hub_download

from layerprobe.core.console import notice
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.hashing import digest, file_sha256

# Files that transformers never reads: notes, results, other frameworks, a trainer's state.
_UNREAD = {".md", ".log", ".csv", ".npy", ".png", ".h5", ".msgpack", ".ot", ".onnx", ".pt", ".pth"}
_ENTRANCES = ("config.json", "modules.json", "adapter_config.json")  # every model has one
_HUB_ERRORS = (OSError, errors.EntryNotFoundError, errors.HfHubHTTPError)
_WELL_KNOWN = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "bert-base-uncased",
    "distilbert-base-uncased",
    "roberta-base",
    "gpt2",
    "t5-small",
)


class NoSuchModel(LayerprobeError):
    """The name is neither a folder nor a model that the hub will give us."""


@dataclass(frozen=True)
class Checkpoint:
    """The files of a folder, or of one commit on the hub."""

    source: str
    """The folder or the hub's name."""
    revision: str | None
    """The hub's commit; None for a folder."""
    root: Path
    subfolder: str = ""

    @property
    def folder(self) -> Path:
        return self.root / self.subfolder

    @property
    def location(self) -> dict[str, Any]:
        """What `from_pretrained` takes."""
        if self.revision is None:
            return {"pretrained_model_name_or_path": str(self.folder)}
        place = {"revision": self.revision, "subfolder": self.subfolder}
        return {"pretrained_model_name_or_path": self.source, **place}

    def within(self, subfolder: str) -> "Checkpoint":
        """The files of one of its sub-folders."""
        return replace(self, subfolder=subfolder)

    def fingerprint(self, subfolders: Iterable[str] = ()) -> str:
        """Covers weights, configuration and tokeniser, at the top and in `subfolders`."""
        return self.revision or digest(
            {
                path.relative_to(self.root).as_posix(): file_sha256(path)
                for subfolder in {"", *subfolders}
                for path in (self.root / subfolder).glob("*")
                if path.is_file() and path.suffix not in _UNREAD and not path.name.startswith(".")
            }
        )

    def find(self, name: str) -> Path | None:
        """A file, downloaded if need be; None if there is no such file.

        A failed download is an error, since it does not show that the file is absent.
        """
        path = self.folder / name
        if path.is_file() or self.revision is None:
            return path if path.is_file() else None
        relative = path.relative_to(self.root).as_posix()
        absent = self.root.parents[1] / ".no_exist" / self.revision / relative  # the client's own
        if absent.exists():
            return None
        try:
            return Path(hf_hub_download(self.source, relative, revision=self.revision))
        except _HUB_ERRORS as error:
            if _is_absent(error):
                with suppress(OSError):  # the client keeps no record of a mirror's plain 404
                    absent.parent.mkdir(parents=True, exist_ok=True)
                    absent.touch()
            elif constants.HF_HUB_OFFLINE:
                notice(
                    f"Offline: {self.source}'s {relative} is not cached, so it counts as absent."
                )
            elif isinstance(error, errors.GatedRepoError):
                raise gated(self.source) from error
            else:
                raise LayerprobeError(
                    f"Could not get {self.source}'s {relative}, or learn that it has none "
                    f"({first_line(error.__cause__ or error)}). Check the connection, or set "
                    "HF_HUB_OFFLINE=1 to use only what is cached."
                ) from error
        return None

    def require(self, *names: str) -> Path:
        """The first of these files that exists."""
        for name in names:
            if path := self.find(name):
                return path
        raise LayerprobeError(
            f"{self.folder / names[0]} does not exist. Download or save the whole model again."
        )

    def read(self, name: str, kind: type = dict) -> Any:
        """A JSON file's content; empty if there is no such file."""
        path = self.find(name)
        try:
            content = json.loads(path.read_bytes()) if path else kind()
            if not isinstance(content, kind):
                raise ValueError(f"expected a {kind.__name__}")
        except ValueError as error:
            raise damaged(self.folder / name, error) from error
        return content


def locate(name: str, revision: str = "main") -> Checkpoint:
    """The folder of that name if there is one, or else the hub's model."""
    folder = Path(name).expanduser()
    return from_folder(folder) if name and folder.is_dir() else from_hub(name, revision)


def from_folder(folder: Path) -> Checkpoint:
    """A saved model."""
    if not any((folder / name).is_file() for name in _ENTRANCES):
        raise LayerprobeError(
            f"{folder / 'config.json'} does not exist. Name a folder that save_pretrained wrote, "
            "with the model and its tokeniser in it. --weights applies to every encoder of a "
            "command; NAME@weights=PATH applies to one."
        )
    return Checkpoint(str(folder), None, folder)


def _is_absent(error: BaseException) -> bool:
    """The server answered, and has no such file."""
    response = getattr(error, "response", getattr(error.__cause__, "response", None))
    wider = errors.RepositoryNotFoundError | errors.RevisionNotFoundError
    return response is not None and response.status_code == 404 and not isinstance(error, wider)


def _entrance(name: str, revision: str) -> Path:
    def uncached(file: str) -> bool:
        with suppress(*_HUB_ERRORS):
            return not hf_hub_download(name, file, revision=revision, local_files_only=True)
        return True

    failures = []
    for file in sorted(_ENTRANCES, key=uncached):  # without a connection only a cached one works
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except _HUB_ERRORS as error:
            if not _is_absent(error):
                raise
            failures.append(error)
    raise failures[0]


def from_hub(name: str, revision: str) -> Checkpoint:
    """A hub model, pinned to the commit that `revision` points to now."""
    try:
        snapshot = _entrance(name, revision).parent
    except errors.GatedRepoError as error:
        raise gated(name) from error
    except errors.RevisionNotFoundError as error:
        raise LayerprobeError(
            f"{name} has no revision '{revision}'. Use a branch, tag or commit from its page."
        ) from error
    except errors.HFValidationError as error:
        raise NoSuchModel("No such folder exists.") from error
    except errors.LocalEntryNotFoundError as error:
        raise NoSuchModel(
            "It is not in the local Hugging Face cache, and the hub did not give it. If the name "
            "is right, check the connection, or download the model elsewhere and name its folder."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise NoSuchModel(
            "The hub has no such public model; for a private one, run `hf auth login` first."
        ) from error
    except _HUB_ERRORS as error:
        raise LayerprobeError(
            f"Could not get {name}'s config.json ({first_line(error)}). Check that it is a "
            "transformers model, or download it elsewhere and name its folder."
        ) from error
    return Checkpoint(name, snapshot.name, snapshot)


def damaged(path: Path, error: Exception) -> LayerprobeError:
    """The error for a file that cannot be parsed."""
    return LayerprobeError(
        f"{path} is truncated or damaged ({first_line(error)}). "
        "Delete it, then download or save the model again."
    )


def gated(name: str) -> LayerprobeError:
    """The error for a model whose licence has to be accepted first."""
    return LayerprobeError(
        f"{name} is gated. Request access at https://huggingface.co/{name}, then run "
        "`hf auth login` or set HF_TOKEN."
    )


def familiar_models() -> list[str]:
    """Names worth suggesting: a few well-known ones, and those that this user has downloaded."""
    cached = sorted(Path(constants.HF_HUB_CACHE).glob("models--*/snapshots"))
    return [*_WELL_KNOWN, *("/".join(path.parent.name.split("--")[1:]) for path in cached)]
