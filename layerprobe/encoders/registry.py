"""From a name to an encoder."""

from collections.abc import Callable, Sequence

import torch

from layerprobe.core.errors import nearest, unknown
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.elmo.encoder import Elmo
from layerprobe.encoders.elmo.files import MODELS as ELMO_MODELS
from layerprobe.encoders.huggingface.checkpoint import NoSuchModel, familiar_models
from layerprobe.encoders.huggingface.encoder import HuggingFace
from layerprobe.encoders.request import EncoderRequest

Family = Callable[[EncoderRequest, Sequence[torch.device], torch.dtype], Encoder]

ENCODERS: dict[str, Family] = dict.fromkeys(ELMO_MODELS, Elmo)


def open_encoder(
    request: EncoderRequest, devices: Sequence[torch.device], precision: torch.dtype
) -> Encoder:
    """A built-in encoder by its name; any other name is a Hugging Face model or folder."""
    family = ENCODERS.get(request.name.lower(), HuggingFace)
    try:
        return family(request, devices, precision)
    except NoSuchModel as error:
        choices = [*ENCODERS, "a Hugging Face model's name or folder"]
        others = [name for name in familiar_models() if name != request.name]
        guess = nearest(request.name, [*ENCODERS, *others])
        raise unknown("encoder", request.name, choices, str(error), guess) from error
