import pytest

from layerprobe.core.files import as_storage_path
from tests.support.s3 import s3  # noqa: F401


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """An empty place of each kind."""
    on_s3 = request.param == "s3"
    return as_storage_path(request.getfixturevalue("s3").url() if on_s3 else tmp_path / "place")
