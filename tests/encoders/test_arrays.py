"""Reading arrays and their files as layers."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from layerprobe import LayerprobeError, from_arrays
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.layers import parse_layers

X = np.random.default_rng(0).integers(-100, 100, (3, 20, 5)).astype(np.float32)


def opened(name):
    return Settings(device="cpu").open_encoder(name)


def values(name):
    return np.stack([layer.read(0, 99) for layer in opened(name).layers.values()])


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


SAVERS = {
    "plain.npz": lambda path, arrays: np.savez(path, **arrays),
    "packed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "v.h5": save_hdf5,
    "v.safetensors": lambda path, arrays: save_file(
        {key: torch.tensor(x).bfloat16().contiguous() for key, x in arrays.items()}, path
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_gives_the_values_and_key_of_the_same_arrays_in_memory(name, monkeypatch):
    key = opened(from_arrays(list(X))).identity
    monkeypatch.setattr("layerprobe.encoders.arrays.scan._BLOCK_VALUES", 50)
    for arrays in (
        {"2": X[2], "0": np.asfortranarray(X[0]), "1": X[1], "ids": np.arange(20)},
        {"hidden": X},
        {"hidden": X.transpose(1, 0, 2)},
    ):
        SAVERS[name](name, arrays)
        np.testing.assert_array_equal(values(name), X)
        assert opened(name).identity == key


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.int8),
        lambda x: x.astype(np.float16),
        lambda x: torch.tensor(x, requires_grad=True).bfloat16(),
        lambda x: torch.tensor(x).long(),
        lambda x: [list(layer) for layer in torch.tensor(x)],
        lambda x: [pd.DataFrame(layer) for layer in x],
        lambda x: x.tolist(),
        lambda x: np.save("v.npy", x) or np.load("v.npy", mmap_mode="r"),
    ],
)
def test_arrays_of_any_type_keep_their_values_also_for_a_worker(convert):
    arrays = from_arrays(convert(X))
    np.testing.assert_array_equal(values(arrays), X)
    assert opened(pickle.loads(pickle.dumps(arrays))).identity == opened(arrays).identity


@pytest.mark.gpu
def test_tensors_on_a_gpu_are_read():
    np.testing.assert_array_equal(values(from_arrays(torch.tensor(X).cuda().bfloat16())), X)


def test_rows_axis_settles_a_square_array():
    square = X[:, :3]
    np.save("v.npy", square)
    with pytest.raises(LayerprobeError, match=r"\(3, 3, 5\), so either .* rows_axis=0"):
        opened("v.npy")
    np.testing.assert_array_equal(values("v.npy@rows_axis=1"), square)
    np.testing.assert_array_equal(values(from_arrays(square, rows_axis=0)), square.swapaxes(0, 1))


def test_layers_are_in_natural_order_under_names_that_layers_can_choose():
    keys = ["emb", "layer_10", "layer_2", "07", -1, -2, "../a b:c/d", "all", "1-4", "final"]
    spec = opened(from_arrays(dict.fromkeys(keys, X[0]))).layer_spec
    names = ["emb", "layer_2", "layer_10", "minus_2", "minus_1", "7", "a_b_c.d", "layer_all"]
    assert spec.main_layers == [*names, "layer_1-4", "final"]
    for name in spec.main_layers:
        assert parse_layers(name, spec)[0].layers == (name,)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "holds no array"),
        (X[0, 0], r"shape \(5,\)"),
        (X[0, :0], r"shape \(0, 5\)"),
        ({"a": X, "b": X}, "Layer a .* Pool its tokens"),
        ([X[0], X[1, :7]], "layer 0 has 20 rows, but layer 1 has 7"),
        ([[1, 2], [3]], "same width"),
        (X.astype(complex), "real numbers"),
        (X.astype(str), "real numbers"),
        (torch.tensor(X[0]).to_sparse(), "dense array"),
        ({"a": X[0], "A": X[1]}, "Two layers"),
        ("v.npz", "straight to `sweep`"),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    with pytest.raises(LayerprobeError, match=message):
        from_arrays(arrays)


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_that_is_missing_changed_or_cut_short_is_named(name):
    with pytest.raises(LayerprobeError, match=f"no file {name}"):
        opened(name)
    SAVERS[name](name, {"0": X[0]})
    layer = opened(name).layers["0"]
    Path(name).write_bytes(Path(name).read_bytes()[:-50])
    with pytest.raises(LayerprobeError, match="changed while it was in use"):
        layer.read(0, 1)
    with pytest.raises(LayerprobeError, match=f"Cannot read .*{name}"):
        opened(name)


def test_pickles_are_never_loaded():
    np.save("v.npy", X[0].astype(object))
    np.savez("v.npz", X[0].astype(object))
    for name in ("v.npy", "v.npz"):
        with pytest.raises(LayerprobeError, match="pickled"):
            opened(name)
