"""From a name to an encoder."""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name

import torch

from layerprobe.core.errors import nearest, unknown
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.huggingface.checkpoint import NoSuchModel, familiar_models
from layerprobe.encoders.request import EncoderRequest

Family = Callable[[EncoderRequest, Sequence[torch.device], torch.dtype], Encoder]

ENCODERS = {
    **dict.fromkeys(["elmo", "elmo-5.5b", "elmo-medium", "elmo-small"], "elmo.encoder:Elmo"),
    **dict.fromkeys(["glove", "fasttext", "word2vec"], "vectors.encoder:WordVectors"),
    "pmean": "vectors.pmean:PowerMeans",
    "skipthought": "skipthought.encoder:SkipThought",
    **dict.fromkeys(["infersent", "infersent2"], "infersent.encoder:InferSent"),
    **dict.fromkeys(["use-dan", "use-transformer"], "use.encoder:UniversalEncoder"),
}
"""Each name's `Family`, within this package. It is imported on use."""


def open_encoder(
    request: EncoderRequest, devices: Sequence[torch.device], precision: torch.dtype
) -> Encoder:
    """A built-in encoder by its name; any other name is a Hugging Face model or folder."""
    place = ENCODERS.get(request.name.lower(), "huggingface.encoder:HuggingFace")
    family: Family = resolve_name(f"{__package__}.{place}")
    try:
        return family(request, devices, precision)
    except NoSuchModel as error:
        choices = [*ENCODERS, "a Hugging Face model's name or folder"]
        others = [name for name in familiar_models() if name != request.name]
        guess = nearest(request.name, [*ENCODERS, *others])
        raise unknown("encoder", request.name, choices, str(error), guess) from error
