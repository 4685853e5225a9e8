"""The encoder for activations that were made elsewhere. It looks up each example's row."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from layerprobe.core.devices import Hardware, cpu
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.files import local_path
from layerprobe.core.layer_spec import SENTENCE, LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.ragged import Ints, Tokenized
from layerprobe.encoders.arrays.layers import ArrayLayer, LiveArrays, layers_in_file
from layerprobe.encoders.arrays.scan import LARGEST, block_rows, scan_layers
from layerprobe.encoders.base import Batch, Encoder, Forward, Network, manual_taps
from layerprobe.encoders.request import EncoderRequest
from layerprobe.encoders.words import tokenize_words

_CODE_VERSION = 1  # raise it when a change here alters stored values
_FILE_DEFAULTS = {"rows_axis": "auto"}
_ROWS_AXES = {"auto": None, "0": 0, "1": 1}


class ArrayEncoder(Encoder):
    """An encoder whose layers are a user's arrays, with one vector for each example.

    Opening it reads all the values once, since they are its key.

    Args:
        live: Arrays in memory, or None if `request` names a file.
        request: The name and options.
        hardware: Not used: the rows are copied on the CPU, as float32.
    """

    reads_text = False
    lookup = True

    def __init__(
        self, live: LiveArrays | None, request: EncoderRequest, hardware: Hardware
    ) -> None:
        if request.weights:
            raise LayerprobeError(f"{request.name} has no model to load. Leave out --weights.")
        settings = request.settings(_FILE_DEFAULTS if live is None else {})
        if live is None:
            check_choice("rows_axis value", settings["rows_axis"], _ROWS_AXES)
            rows_axis = _ROWS_AXES[settings["rows_axis"]]
            live = LiveArrays(layers_in_file(local_path(request.name), rows_axis))
        self.layers = live.layers
        self.label = request.label(_FILE_DEFAULTS, "")
        self.scan = scan_layers(self.layers, self.label)
        self.identity: Mapping[str, object] = {
            "family": "arrays",
            "code_version": _CODE_VERSION,
            "layers": [[name, layer.width] for name, layer in self.layers.items()],
            "values_sha256": self.scan.sha256,
        }

    @property
    def layer_spec(self) -> LayerSpec:
        """The arrays' names and widths. `all` means every one, and none needs pooling."""
        widths = {name: layer.width for name, layer in self.layers.items()}
        return LayerSpec(widths, dict.fromkeys(widths, SENTENCE), "none", list(widths))

    @cached_property
    def networks(self) -> Sequence[Network]:
        """One network, on the CPU."""
        return [_RowLookup(self.layers, self.label)]

    def tokenize(self, texts: Sequence[str], pretokenized: bool) -> Tokenized:
        """Give each row one token, so that a batch's size in tokens is its number of rows."""
        return tokenize_words(["row"] * len(texts), pretokenized=True)

    def check_values(self, layers: Iterable[str], rows: Ints) -> None:
        """Raise if these rows of these layers hold values that no probe can be trained on."""
        for name in layers:
            where, bad = f"Layer {name} of {self.label}", rows[self.scan.bad_rows[name][rows]]
            if len(bad):
                values = self.layers[name].read(int(bad[0]), int(bad[0]) + 1)
                place = f"in row {bad[0]}, counting from 0 ({len(bad):,} bad row(s) in all)"
                if not np.isfinite(values).all():
                    raise LayerprobeError(
                        f"{where} holds {'NaN' if np.isnan(values).any() else 'infinity'} {place}. "
                        "Compute it again, in float32 if it overflowed, or choose other --layers."
                    )
                raise LayerprobeError(
                    f"{where} holds {np.abs(values).max():.3g} {place}, which would overflow the "
                    f"probes' float32. Scale the layer to below {LARGEST:g}."
                )
            if 0 < self.scan.peaks[name] < 1 / LARGEST:
                raise LayerprobeError(
                    f"{where} has no value above {self.scan.peaks[name]:.3g}, which would vanish "
                    "in the probes' float32. Scale the layer up."
                )


class _RowLookup(Network):
    """A network that passes the rows of a batch from the arrays to the taps."""

    def __init__(self, layers: Mapping[str, ArrayLayer], label: str) -> None:
        self._layers, self._label = layers, label
        self.device, self.padding, self.taps = cpu(), "packed", manual_taps(layers)
        self.cpu_batch_tokens = block_rows(layers.values())

    def start(self, text: Sequence[str], tokenized: Tokenized) -> Forward:
        """Return the forward function for `text`, which holds row numbers in ascending order."""
        if not all(row.isdecimal() for row in text):
            raise LayerprobeError(
                f"{self._label} has vectors that were made elsewhere, and no model that could "
                "encode text. Score them with `layerprobe sweep`."
            )
        numbers = np.array([int(row) for row in text])

        def forward(batch: Batch) -> None:
            for name in batch.layers:
                self.taps[name].module(_gather(self._layers[name], numbers[batch.rows]))

        return forward


def _gather(layer: ArrayLayer, rows: Ints) -> torch.Tensor:
    """Return the ascending `rows` of a layer as float32, reading one block at a time.

    Under `--limit`, the rows of one batch may be spread over the whole array.
    """
    in_blocks = np.split(rows, np.flatnonzero(np.diff(rows // block_rows([layer]))) + 1)
    pieces = [layer.read(int(near[0]), int(near[-1]) + 1)[near - near[0]] for near in in_blocks]
    return torch.from_numpy(np.concatenate(pieces, dtype=np.float32))
