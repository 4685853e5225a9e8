import pytest

from layerprobe.datasets.starter import GENERATORS
from tests.support.word_models import save_vectors, words_of


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    """Most of the words of starter-tense, 50 wide."""
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    save_vectors(path, words_of([row[2] for row in GENERATORS["tense"]()], 0.8), 50)
    return path
