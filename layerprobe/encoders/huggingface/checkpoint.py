"""Pinning a model's name or folder to exact files, without importing transformers."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.hashing import digest, file_sha256
from layerprobe.core.messages import logger, warn
from layerprobe.encoders.huggingface.hub import hub_failure, is_absent

# Files that transformers never reads: notes, results, other frameworks, a trainer's state.
_UNREAD = {".md", ".log", ".csv", ".npy", ".png", ".h5", ".msgpack", ".ot", ".onnx", ".pt", ".pth"}
_CONFIG_FILES = ("config.json", "modules.json", "adapter_config.json")  # every model has one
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
    """The error for a name that is neither a folder nor a model that the hub will give us."""


@dataclass(frozen=True)
class Checkpoint:
    """A model's files: those of a local folder, or of one commit on the hub."""

    source: str
    """The folder or the hub's name."""
    revision: str | None
    """The hub's commit; None for a folder."""
    root: Path
    """The local folder, or the commit's snapshot in the hub's cache."""
    subfolder: str = ""
    warnings: list[str] = field(default_factory=list, compare=False)
    """A sentence for each file that was taken to be absent, without the hub to confirm it."""

    @property
    def folder(self) -> Path:
        """The directory that holds these files on this machine."""
        return self.root / self.subfolder

    @property
    def location(self) -> dict[str, Any]:
        """The keyword arguments by which `from_pretrained` finds these files."""
        if self.revision is None:
            return {"pretrained_model_name_or_path": str(self.folder)}
        version = {"revision": self.revision, "subfolder": self.subfolder}
        return {"pretrained_model_name_or_path": self.source, **version}

    @property
    def has_weights(self) -> bool:
        """Whether any weights are on this machine."""
        return any(path.suffix in (".safetensors", ".bin") for path in self.root.rglob("*"))

    def hub_failure(self, *, patient: bool = False) -> str | None:
        """Return why loading must do without the hub, or None if it may use it.

        The wait is longer if `patient` is set, or if the weights have yet to be downloaded.
        """
        if self.revision is not None:
            file = next(name for name in _CONFIG_FILES if (self.root / name).is_file())
            patient = patient or not self.has_weights
            return hub_failure(self.source, self.revision, file, patient=patient)
        # A folder's own code may lie in a repository, named as in "lab/code--modeling.Model".
        for reference in self.read("config.json").get("auto_map", {}).values():
            if isinstance(reference, str) and "--" in reference:
                repository, _, class_path = reference.partition("--")
                file = class_path.rpartition(".")[0] + ".py"
                cached = _cached(repository, "main", file)
                return hub_failure(repository, "main", file, patient=cached is None)
        return None

    def within(self, subfolder: str) -> "Checkpoint":
        """Return the checkpoint for one of the root's sub-folders."""
        return replace(self, subfolder=subfolder)

    def fingerprint(self, subfolders: Iterable[str] = ()) -> str:
        """Return the commit, or for a folder a hash of its weights, configuration and tokeniser.

        The hash covers the files at the top and in `subfolders`.
        """
        return self.revision or digest(
            {
                path.relative_to(self.root).as_posix(): file_sha256(path)
                for subfolder in {"", *subfolders}
                for path in (self.root / subfolder).glob("*")
                if path.is_file() and path.suffix not in _UNREAD and not path.name.startswith(".")
            }
        )

    def find(self, name: str) -> Path | None:
        """Return a file's path, downloading it if need be, or None if there is no such file.

        A failed download is an error, since it does not show that the file is absent. But when the
        hub cannot be used at all, a cached model is taken to be whole, with a warning.
        """
        path = self.folder / name
        if path.is_file():
            return path
        if self._is_known_absent(name):
            return None
        failure, relative = self.hub_failure(), self._relative(name)
        if failure is None:
            return self._download(name)
        if not (constants.HF_HUB_OFFLINE or self.has_weights):
            raise partly_cached_error(self.source, f"it lacks {relative}", failure)
        warning = f"Offline: {self.source}'s {relative} is not cached, so it counts as absent."
        if warning not in self.warnings:
            self.warnings.append(warning)
            warn(warning)
        return None

    def _relative(self, name: str) -> str:
        return (self.folder / name).relative_to(self.root).as_posix()

    def _absence_record(self, name: str) -> Path:
        """Return the file by which the hub's client records that a commit has no such file."""
        return self.root.parents[1] / ".no_exist" / str(self.revision) / self._relative(name)

    def _is_known_absent(self, name: str) -> bool:
        return self.revision is None or self._absence_record(name).exists()

    def _download(self, name: str) -> Path | None:
        """Download a file and return its path, or None if the hub says that it does not exist."""
        relative, absent = self._relative(name), self._absence_record(name)
        try:
            return Path(hf_hub_download(self.source, relative, revision=self.revision))
        except _HUB_ERRORS as error:
            if is_absent(error):
                with suppress(OSError):  # the client keeps no record of a mirror's plain 404
                    absent.parent.mkdir(parents=True, exist_ok=True)
                    absent.touch()
            elif isinstance(error, errors.GatedRepoError):
                raise gated_error(self.source) from error
            else:
                raise LayerprobeError(
                    f"Could not get {self.source}'s {relative}, or learn that it has none "
                    f"({first_line(error.__cause__ or error)}). Check the connection, or set "
                    "HF_HUB_OFFLINE=1 to use only what is cached."
                ) from error
        return None

    def require(self, *names: str) -> Path:
        """Return the first of these files that is on this machine, or else can be downloaded."""
        for name in names:
            if (self.folder / name).is_file():
                return self.folder / name
        for name in names:
            if self._is_known_absent(name):
                continue
            if failure := self.hub_failure(patient=True):
                raise partly_cached_error(self.source, f"it lacks {self._relative(name)}", failure)
            if path := self._download(name):
                return path
        raise LayerprobeError(
            f"{self.folder / names[0]} does not exist. Download or save the whole model again."
        )

    def read(self, name: str, kind: type = dict) -> Any:
        """Return a JSON file's content, of the type `kind`. It is empty if there is no file."""
        path = self.find(name)
        try:
            content = json.loads(path.read_bytes()) if path else kind()
            if not isinstance(content, kind):
                raise ValueError(f"expected a {kind.__name__}")
        except ValueError as error:
            raise damaged_error(self.folder / name, error) from error
        return content


def locate(name: str, revision: str = "main") -> Checkpoint:
    """Return the checkpoint in the folder `name` if there is one, or else the hub's model."""
    folder = Path(name).expanduser()
    return from_folder(folder) if name and folder.is_dir() else from_hub(name, revision)


def from_folder(folder: Path) -> Checkpoint:
    """Return the checkpoint in a folder that `save_pretrained` wrote."""
    if not any((folder / name).is_file() for name in _CONFIG_FILES):
        raise LayerprobeError(
            f"{folder / 'config.json'} does not exist. Name a folder that save_pretrained wrote, "
            "with the model and its tokeniser in it. --weights applies to every encoder of a "
            "command; NAME@weights=PATH applies to one."
        )
    return Checkpoint(str(folder), None, folder)


def _cached(name: str, revision: str, file: str) -> Path | None:
    path = try_to_load_from_cache(name, file, revision=revision)
    return Path(path) if isinstance(path, str) else None


def _first_config_file(name: str, revision: str) -> Path:
    """Return one of the model's configuration files. Its folder is named for the commit."""
    cached = [path for file in _CONFIG_FILES if (path := _cached(name, revision, file))]
    if cached:
        commit = cached[0].parent.name
        if revision == commit or constants.HF_HUB_OFFLINE:
            return cached[0]
        if failure := hub_failure(name, revision, cached[0].name):
            logger.warning(
                f"Could not ask the hub whether {name} has changed ({failure}), so '{revision}' "
                f"is the cached commit {commit[:12]}."
            )
            return cached[0]
    failures = []
    for file in dict.fromkeys([*(path.name for path in cached), *_CONFIG_FILES]):
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except _HUB_ERRORS as error:
            if not is_absent(error):
                raise
            failures.append(error)
    raise failures[0]


def from_hub(name: str, revision: str) -> Checkpoint:
    """Return a hub model's checkpoint, pinned to the commit that `revision` points to now.

    If the hub does not answer, that is the commit that it pointed to when it was last downloaded.
    """
    try:
        snapshot = _first_config_file(name, revision).parent
    except errors.GatedRepoError as error:
        raise gated_error(name) from error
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


def damaged_error(path: Path, error: Exception) -> LayerprobeError:
    """Return the error for a file that cannot be parsed."""
    return LayerprobeError(
        f"{path} is truncated or damaged ({first_line(error)}). "
        "Delete it, then download or save the model again."
    )


def gated_error(name: str) -> LayerprobeError:
    """Return the error for a model whose licence has to be accepted first."""
    return LayerprobeError(
        f"{name} is gated. Request access at https://huggingface.co/{name}, then run "
        "`hf auth login` or set HF_TOKEN."
    )


def partly_cached_error(name: str, problem: str, hub_failure: str) -> LayerprobeError:
    """Return the error for a model that needs a file from a hub that cannot be used."""
    return LayerprobeError(
        f"Not all of {name} is cached ({problem}), and the hub cannot be used ({hub_failure}). "
        "Check the connection, or download the whole model with `hf download`."
    )


def familiar_models() -> list[str]:
    """Return names to suggest: a few well-known models, and those that this user has downloaded."""
    cached = sorted(Path(constants.HF_HUB_CACHE).glob("models--*/snapshots"))
    return [*_WELL_KNOWN, *("/".join(path.parent.name.split("--")[1:]) for path in cached)]
