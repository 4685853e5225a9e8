"""Pinning a model's name or folder to exact files, without importing transformers."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.hashing import digest, file_sha256

# Files that transformers never reads: notes, results, other frameworks, a trainer's state.
_UNREAD = {".md", ".log", ".csv", ".npy", ".png", ".h5", ".msgpack", ".ot", ".onnx", ".pt", ".pth"}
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
    """A model's files."""

    source: str
    """What `from_pretrained` takes."""
    revision: str | None
    """The hub's commit; None for a folder."""
    folder: Path
    fingerprint: str
    """Covers weights, configuration and tokeniser."""


def from_folder(folder: Path) -> Checkpoint:
    """A saved model, identified by its files' content."""
    if not (folder / "config.json").is_file():
        raise LayerprobeError(
            f"{folder / 'config.json'} does not exist. Name a folder that save_pretrained wrote, "
            "with the model and its tokeniser in it. --weights applies to every encoder of a "
            "command; NAME@weights=PATH applies to one."
        )
    files = {
        path.name: file_sha256(path)
        for path in folder.iterdir()
        if path.is_file() and path.suffix not in _UNREAD and not path.name.startswith(".")
    }
    return Checkpoint(str(folder), None, folder, digest(files))


def from_hub(name: str, revision: str) -> Checkpoint:
    """A hub model, identified by the commit that `revision` points to now."""
    try:
        config = Path(hf_hub_download(name, "config.json", revision=revision))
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
    except (OSError, errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
        raise LayerprobeError(
            f"Could not get {name}'s config.json ({first_line(error)}). Check that it is a "
            "transformers model, or download it elsewhere and name its folder."
        ) from error
    commit = config.parent.name
    return Checkpoint(name, commit, config.parent, commit)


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
