"""Reading SentEval's COCO pickles, without letting them run code."""

import pickle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.pickles import load_plain_data
from layerprobe.datasets.examples import CAPTIONS_PER_IMAGE


def read_coco(path: Path) -> tuple[list[str], NDArray[np.float32]]:
    """Return each image's first five captions in one list, and the (images, width) features."""
    try:
        with path.open("rb") as file:
            record = load_plain_data(file)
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
