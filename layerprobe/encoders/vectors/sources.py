"""Downloading the official vector files, and finding a user's own on disk."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from layerprobe.core.downloads import download_folder, fetch
from layerprobe.core.errors import LayerprobeError
from layerprobe.core.files import local_path
from layerprobe.core.messages import logger
from layerprobe.encoders.request import EncoderRequest
from layerprobe.encoders.vectors.formats import detect_format

OFFICIAL_WIDTH = 300
_PACKED = ("", ".gz", ".zip")


@dataclass(frozen=True)
class OfficialTable:
    """A published file of word vectors: its name, its URLs and its checksum, if it has one."""

    plain_name: str
    """Its file's name, unpacked."""
    urls: tuple[str, ...]
    md5: str | None = None

    @property
    def target(self) -> Path:
        """The path that it is downloaded to."""
        return download_folder() / "vectors" / self.urls[0].rpartition("/")[2]

    @property
    def names(self) -> list[str]:
        """The file names that it may have in a user's folder."""
        name = self.target.name
        unpacked = name.removesuffix(".gz").removesuffix(".zip")
        return [*(self.plain_name + ending for ending in _PACKED), name, unpacked]

    def within(self, folder: Path) -> Path | None:
        """Return the file in `folder` that has one of this table's names, or None."""
        return next((folder / name for name in self.names if (folder / name).is_file()), None)

    def download(self) -> Path:
        """Return the file's path, after downloading it if it is not yet there."""
        manual = f"Get {self.target.name} another way, and pass --set vectors=FILE or FOLDER."
        return fetch(self.urls, self.target, self._check, manual)

    def _check(self, path: Path) -> None:
        """Raise unless a download has the official width, and the MD5 if one is known.

        Few tables have a published checksum. Conversion later tests every row, and the archive's
        CRC.
        """
        if (width := detect_format(path).width) != OFFICIAL_WIDTH:
            raise LayerprobeError(f"{path} has vectors of width {width}, not {OFFICIAL_WIDTH}")
        if self.md5:
            with path.open("rb") as file:
                found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
            if found.hexdigest() != self.md5:
                raise LayerprobeError(f"{path} has the MD5 {found.hexdigest()}, not {self.md5}")


_UKP = (
    "https://public.ukp.informatik.tu-darmstadt.de/arxiv2018-xling-sentence-embeddings"
    "/monolingual-wordembeddings"
)
SOURCES = {
    "glove": OfficialTable(
        "glove.840B.300d.txt",
        (
            "https://huggingface.co/stanfordnlp/glove/resolve/main/glove.840B.300d.zip",
            "https://nlp.stanford.edu/data/wordvecs/glove.840B.300d.zip",
        ),
    ),
    "fasttext": OfficialTable(
        "crawl-300d-2M.vec",
        ("https://dl.fbaipublicfiles.com/fasttext/vectors-english/crawl-300d-2M.vec.zip",),
    ),
    "word2vec": OfficialTable(
        "GoogleNews-vectors-negative300.bin",
        (
            "https://github.com/RaRe-Technologies/gensim-data/releases/download"
            "/word2vec-google-news-300/word2vec-google-news-300.gz",
        ),
        md5="a5e5354d40acb95f9ec66d5977d140ef",
    ),
    **{
        f"pmean-{name}": OfficialTable(file, (f"{_UKP}/{file}.gz",))
        for name, file in {
            "glove": "glove.840B.300d.txt",
            "googlenews": "G.utf8",
            "attract-repel": "Komninos.attract-repel",
            "morph-fitted": "english-morph-fitted.txt.simple",
        }.items()
    },
}


def vectors_as_weights(request: EncoderRequest) -> EncoderRequest:
    """Return `request` with its option `vectors` as its weights, and its name in lower case.

    For an encoder that is only tables, `vectors=` is `--weights` by another name.
    """
    options = dict(request.options)
    vectors = options.pop("vectors", "")
    weights = local_path(vectors) if vectors else request.weights
    return EncoderRequest(request.name.lower(), weights, options)


def official_names() -> set[str]:
    """Return every file name that an official table may have."""
    return {name for source in SOURCES.values() for name in source.names}


def vector_files(folder: Path) -> list[Path]:
    """Return the vector files in `folder` that have no official name.

    A file of width 1, such as a list of word counts, is left out.
    """
    found = []
    for path in sorted(folder.iterdir()):
        if path.is_file() and not path.name.startswith(".") and path.name not in official_names():
            try:
                if detect_format(path).width > 1:
                    found.append(path)
            except LayerprobeError:
                continue
    return found


def locate(table: str, given: Path | None) -> Path:
    """Return the vector file for `table`, a key of `SOURCES`.

    It is `given`, or the vector file in that folder. If `given` is None, it is downloaded.
    """
    source = SOURCES[table]
    if given is None:
        return source.download()
    if given.is_dir():
        return source.within(given) or only_vector_file(given, [source.plain_name])
    if not given.is_file():
        raise LayerprobeError(f"{given} does not exist. Name a vector file, or its folder.")
    if given.name in official_names() and given.name not in source.names:
        logger.warning(
            f"By its name, {given} holds other vectors than {table}'s {source.plain_name}."
        )
    return given


def only_vector_file(folder: Path, official: Collection[str]) -> Path:
    """Return the one vector file in `folder`. The error otherwise names the files `official`."""
    found = vector_files(folder)
    if len(found) != 1:
        raise LayerprobeError(
            f"{folder} must hold {', '.join(official)} or exactly one vector file of your own; "
            f"found {', '.join(path.name for path in found) or 'none'}. "
            "Name the file itself, with --set vectors=FILE."
        )
    return found[0]
