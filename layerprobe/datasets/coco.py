"""SentEval's COCO pickles, read without letting them run code."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.datasets.examples import CAPTIONS_PER_IMAGE

_ALLOWED = {
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "collections": {"defaultdict", "OrderedDict"},
    "builtins": {"list", "dict", "set"},
    "_codecs": {"encode"},  # how protocol 2 spells bytes
}


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"it calls {module}.{name}, which is not plain data")
        return super().find_class(module, name)


def read_coco(path: Path) -> tuple[list[str], NDArray[np.float32]]:
    """Each image's first five captions, and the images' features: (images, width)."""
    try:
        with path.open("rb") as file:
            record = _DataOnly(file, encoding="latin-1").load()
        images = np.ascontiguousarray(record["features"], np.float32)
        if images.ndim != 2 or not images.size or not np.isfinite(images).all():
            raise ValueError("its features are not a table of finite numbers")
        captions = [
            record["captions"][record["image_to_caption_ids"][image][k]]["cleaned_caption"] + " ."
            for image in range(len(images))
            for k in range(CAPTIONS_PER_IMAGE)
        ]
    except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError) as error:
        raise LayerprobeError(
            f"{path} is not one of SentEval's COCO files ({type(error).__name__}: "
            f"{first_line(error)}). Delete it, and run `layerprobe download COCO`."
        ) from error
    return captions, images
