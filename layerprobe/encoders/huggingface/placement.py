"""Choosing the device of each weight, between transformers' building of a model and its reading.

A weight that is sent to the meta device is never read, but transformers still renames it, checks
its shape and counts it as found. So its report on the checkpoint is that of the whole model.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from layerprobe.encoders.huggingface.fitting import LoadRequest, check_host, gpu_budget
from layerprobe.encoders.huggingface.weight_sizes import WeightSizes

SMALL_MODEL_BYTES = 100 * 10**6
"""A model under this size is loaded whole, which is quicker than loading it twice."""

_one_load_at_a_time = threading.RLock()


class NeedsSpreading(Exception):
    """Ends a load before any weight is read, as it does not fit one GPU."""

    def __init__(self, max_memory: dict[int | str, int]) -> None:
        self.max_memory = max_memory


class Placement:
    """Decides which weights of one load are read, and checks that they fit.

    Args:
        request: What to load, and where.
        text_encoder: Returns the part of a model that is run.
    """

    def __init__(self, request: LoadRequest, text_encoder: Callable[[Any], nn.Module]) -> None:
        self._request, self._text_encoder = request, text_encoder
        self.has_unread = False
        """Whether any weights were left on the meta device."""
        self.blocks: int | None = None
        """How many of the encoder's blocks were read, or None if all were."""

    def check_drawing(self, whole: Any) -> None:
        """Raise unless random weights for this model, on the meta device, fit the host."""
        sizes = WeightSizes.of(whole, self._text_encoder(whole), [])
        if sizes.whole(torch.float32) >= SMALL_MODEL_BYTES:
            check_host(sizes, self._request, drawn=True)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Have `from_pretrained` place the weights as decided here, in this thread.

        Its `device_map` argument cannot do that: it needs accelerate, which would try to run the
        weights on the meta device. So this wraps a private method.
        """
        thread = threading.get_ident()

        def read(model: Any, state: Any, files: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread:
                device_map = self._device_map(model, files or [], config.hf_quantizer is not None)
                config = replace(config, device_map=device_map or config.device_map)
            return original(model, state, files, config, *args, **kwargs)

        library: Any = PreTrainedModel
        with _one_load_at_a_time:
            original = library._load_pretrained_model
            library._load_pretrained_model = staticmethod(read)
            try:
                yield
            finally:
                library._load_pretrained_model = staticmethod(original)

    def _device_map(
        self, whole: Any, files: Sequence[str], is_quantised: bool
    ) -> dict[str, str] | None:
        """Return the device of each weight, or None to leave that to transformers."""
        request, device = self._request, self._request.devices[0]
        sizes = WeightSizes.of(whole, self._text_encoder(whole), [] if is_quantised else files)
        is_large = sizes.whole(request.precision) >= SMALL_MODEL_BYTES
        quantised_bytes = None
        if is_quantised:
            request = replace(request, whole_because="it is quantised")
            quantised_bytes = sum(Path(file).stat().st_size for file in files)
        if device.type == "cuda":
            if budget := gpu_budget(sizes, request, quantised_bytes):
                raise NeedsSpreading(budget)
        elif is_large and files and not is_quantised:
            check_host(sizes, request)
        if is_quantised:  # its quantiser has chosen the devices
            return None
        unread = []
        if is_large and not request.whole_because:
            if request.blocks is not None and request.blocks < sizes.blocks:
                self.blocks = request.blocks
            unread = sizes.unread(self.blocks or sizes.blocks)
        self.has_unread = bool(unread)
        return {"": str(device) if device.type == "cuda" else "cpu"} | dict.fromkeys(unread, "meta")
