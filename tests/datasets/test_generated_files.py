"""The files that benchmarks/full_size.py generates are read as SentEval's, at a small size."""

import pickle

import numpy as np
import pytest

from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.coco import read_coco
from layerprobe.datasets.loading import load_examples
from tests.support.full_size_data import write_coco, write_snli, write_tense


@pytest.mark.parametrize(
    ("name", "write", "rows_each"),
    [("Tense", write_tense, 1), ("SNLI", write_snli, 1), ("ImageCaptionRetrieval", write_coco, 5)],
)
def test_each_split_has_its_size(name, write, rows_each, tmp_path):
    write(tmp_path, (30, 8, 7))
    examples = load_examples(catalogue()[name], tmp_path)
    sizes = [len(examples.rows(split)) / rows_each for split in ("train", "dev", "test")]
    assert sizes == [30, 8, 7]


def test_an_array_pickled_as_by_python_2_is_read_exactly(tmp_path):
    write_coco(tmp_path, (3, 1, 1))
    path = tmp_path / "downstream/COCO/train.pkl"
    with pytest.raises(UnicodeDecodeError):  # the mark of a Python 2 string
        pickle.loads(path.read_bytes())
    features = read_coco(path)[1]
    assert features.shape == (3, 2048)
    assert features.astype(np.float32).tobytes() in path.read_bytes()
