"""Downloads through pooch. A file reaches its final name only once it has passed its check."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pooch
import requests

from layerprobe.core.console import progress
from layerprobe.core.errors import LayerprobeError, first_line

_TIMEOUT_SECONDS = 30


def download_folder() -> Path:
    """layerprobe's place in the user's cache folder."""
    return Path(pooch.os_cache("layerprobe"))


def fetch(urls: Sequence[str], target: Path, check: Callable[[Path], object], manual: str) -> Path:
    """Return `target`, downloading it from the first of `urls` that works if it is absent.

    `check` raises LayerprobeError for a bad file. It stands in for pooch's own hash test, since
    our sources publish git blob ids or no checksum at all. `manual` is the offline route.
    """
    if target.is_file():
        return target
    failures = []
    for url in urls:
        try:
            download(url, target, check)
        except LayerprobeError as error:
            failures.append(f"  {url}: {error}")
        else:
            return target
    raise LayerprobeError("\n".join([f"Could not download {target.name}:", *failures, manual]))


def download(url: str, target: Path, check: Callable[[Path], object]) -> None:
    """Download `target`, which is absent, from one address. The error is a one-line reason."""

    def downloader(url: str, temporary: str, _: object) -> None:
        # pooch makes the file private to its owner, which would lock others out of a shared folder.
        Path(temporary).unlink()
        _stream(url, Path(temporary), target.name)
        try:
            check(Path(temporary))
        except LayerprobeError as error:
            raise LayerprobeError(str(error).replace(temporary, "the reply")) from error

    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, None, fname=target.name, path=target.parent, downloader=downloader)
    except requests.ConnectionError as error:
        raise LayerprobeError("the connection failed") from error
    except requests.exceptions.ChunkedEncodingError as error:
        raise LayerprobeError("the reply was cut short") from error
    except (requests.RequestException, LayerprobeError) as error:
        raise LayerprobeError(first_line(error)) from error


def _stream(url: str, path: Path, name: str) -> None:
    with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
        reply.raise_for_status()
        megabytes = int(reply.headers.get("content-length", 0)) / 1e6
        with progress(name, megabytes or None, "MB") as advance, path.open("wb") as file:
            for block in reply.iter_content(1 << 20):
                advance(file.write(block) / 1e6)
