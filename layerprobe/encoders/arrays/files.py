"""Lists the arrays in a .npy, .npz, .safetensors or HDF5 file, without loading their values.

A file is opened anew for each read, so that it is never held open or locked.
"""

import shutil
import struct
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from safetensors import SafetensorError, safe_open

from layerprobe.core.errors import LayerprobeError, first_line

Slices = tuple[slice, ...]

_ZIP_ENTRY_HEADER = struct.Struct("<26xHH")  # ends with the sizes of the name and the extra field
_READ_ERRORS = OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, SafetensorError


@dataclass(frozen=True)
class FileArray:
    """An array in a file. Indexing it with slices reads just those values."""

    path: Path
    version: tuple[int, int]
    """The file's size and time of change when it was listed."""
    shape: tuple[int, ...]
    read: Callable[[Slices], Any]

    def __getitem__(self, index: Slices) -> Any:
        with _reading(self.path):
            if _version(self.path) != self.version:  # new values must not be stored as the old
                raise LayerprobeError(f"{self.path} changed while it was in use. Run again.")
            return self.read(index)


ListedArrays = Iterator[tuple[str, tuple[int, ...], Callable[[Slices], Any]]]
"""Each array's name and shape, and a function that reads a part of it."""


def list_arrays(path: Path) -> dict[str, FileArray]:
    """Return a file's arrays by name. Its suffix must be a key of `ARRAY_FORMATS`."""
    if not path.is_file():
        raise LayerprobeError(f"There is no file {path}. Check the path.")
    with _reading(path):
        version, found = _version(path), ARRAY_FORMATS[path.suffix.lower()](path.absolute())
        return {
            name: FileArray(path.absolute(), version, shape, read) for name, shape, read in found
        }


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise LayerprobeError(
            f"Cannot read {path} as {path.suffix} ({first_line(error)}). Save it again, as plain "
            "arrays of numbers."
        ) from error


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read the shape, whether the order is Fortran's, and the dtype. The values come next."""
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def _read_npy(path: Path, start: int, index: Slices) -> Any:
    """Read a part of the .npy data that begins at byte `start`, through a memory map."""
    with path.open("rb") as file:
        file.seek(start)
        shape, is_fortran, dtype = _npy_header(file)
        if dtype.hasobject:
            raise ValueError("it holds pickled Python objects, which are never loaded")
        mapped = np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran else "C")
        return np.array(mapped[index])


def _list_npy(path: Path) -> ListedArrays:
    with path.open("rb") as file:
        yield "0", _npy_header(file)[0], partial(_read_npy, path, 0)


def _list_npz(path: Path) -> ListedArrays:
    """List the members. Compressed ones cannot be mapped, so they go to a temporary file."""
    unpacked = _TemporaryCopies()
    with path.open("rb") as file, zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            with archive.open(member) as content:
                shape = _npy_header(content)[0]
                if member.compress_type == zipfile.ZIP_STORED:
                    file.seek(member.header_offset)
                    skipped = sum(_ZIP_ENTRY_HEADER.unpack(file.read(_ZIP_ENTRY_HEADER.size)))
                    read = partial(_read_npy, path, file.tell() + skipped)
                else:
                    read = partial(unpacked.read, unpacked.add(content))
            yield member.filename.removesuffix(".npy"), shape, read


class _TemporaryCopies:
    """Copies of .npy data in a temporary folder, which is deleted along with this object."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="layerprobe-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def add(self, content: IO[bytes]) -> str:
        """Copy all of `content`, and return the copy's path."""
        content.seek(0)
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as copy:
            shutil.copyfileobj(content, copy)
        return copy.name

    def read(self, copy: str, index: Slices) -> Any:
        """Read a part of a copy."""
        return _read_npy(Path(copy), 0, index)


def _list_safetensors(path: Path) -> ListedArrays:
    def read(name: str, index: Slices) -> Any:
        with safe_open(path, "pt") as file:  # NumPy has no bfloat16
            return file.get_slice(name)[index].clone()

    with safe_open(path, "pt") as file:
        for name in file.keys():  # noqa: SIM118 (it is no dict)
            yield name, tuple(file.get_slice(name).get_shape()), partial(read, name)


def _list_hdf5(path: Path) -> ListedArrays:
    import h5py

    def read(name: str, index: Slices) -> Any:
        with h5py.File(path, "r") as file:
            return file[name][index]

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit_links(names.append)
        for name in names:
            if isinstance(item := file.get(name), h5py.Dataset):
                yield name, item.shape or (), partial(read, name)


ARRAY_FORMATS: dict[str, Callable[[Path], ListedArrays]] = {
    ".npy": _list_npy,
    ".npz": _list_npz,
    ".safetensors": _list_safetensors,
    ".h5": _list_hdf5,
    ".hdf5": _list_hdf5,
}
"""The function that lists a file's arrays, by the file's suffix."""
