"""The table of built-in encoders, and opening any encoder by its name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name

from layerprobe.core.devices import Hardware
from layerprobe.core.errors import closest_match, unknown_choice
from layerprobe.core.lists import name_and_options
from layerprobe.core.plugins import plugins
from layerprobe.encoders.arrays.files import ARRAY_FORMATS
from layerprobe.encoders.arrays.layers import LiveArrays
from layerprobe.encoders.base import Encoder
from layerprobe.encoders.huggingface.checkpoint import NoSuchModel, familiar_models
from layerprobe.encoders.request import EncoderName, EncoderRequest, LiveModule, NoNameOption

ENCODERS = {
    **dict.fromkeys(["elmo", "elmo-5.5b", "elmo-medium", "elmo-small"], "elmo.encoder:Elmo"),
    **dict.fromkeys(["glove", "fasttext", "word2vec"], "vectors.encoder:WordVectors"),
    "random-vectors": "vectors.random:RandomVectors",
    "pmean": "vectors.pmean:PowerMeans",
    "skipthought": "skipthought.encoder:SkipThought",
    **dict.fromkeys(["infersent", "infersent2"], "infersent.encoder:InferSent"),
    **dict.fromkeys(["use-dan", "use-transformer"], "use.encoder:UniversalEncoder"),
}
"""Each built-in encoder's "module:Class" within this package, imported on first use.

The class is called with the request and the hardware.
"""


def names_arrays(name: EncoderName) -> bool:
    """Return whether `name` stands for activations that were made elsewhere, without opening it."""
    if isinstance(name, LiveArrays):
        return True
    path = Path(name_and_options(str(name))[0])
    return path.suffix.lower() in ARRAY_FORMATS and not path.expanduser().is_dir()


def _takes_devices_and_precision(family: Callable[..., Encoder]) -> bool:
    """Return whether `family` takes three arguments, as encoders written for release 0.1 do."""
    try:
        signature(family).bind("request", "devices", "precision")
    except TypeError:
        return False
    return True


def open_encoder(name: EncoderName, request: EncoderRequest, hardware: Hardware) -> Encoder:
    """Open the encoder that `request` names.

    It is a live module, arrays, a built-in encoder or a plugin's. Any other name is taken for a
    Hugging Face model. The option `name` becomes its `given_name`, unless it has such an option.
    """
    key = request.name.lower()
    family = _family("huggingface.encoder:HuggingFace")
    if isinstance(name, LiveModule):
        family = partial(_family("module.encoder:ModuleEncoder"), name)
    elif names_arrays(name):
        live = name if isinstance(name, LiveArrays) else None
        family = partial(_family("arrays.encoder:ArrayEncoder"), live)
    elif key in ENCODERS:
        family = _family(ENCODERS[key])
    elif key in plugins("encoders"):
        family = partial(_family("module.encoder:from_plugin"), plugins("encoders")[key])
    try:
        if _takes_devices_and_precision(family):
            return family(request, hardware.devices, hardware.dtype)
        return family(request, hardware)
    except NoNameOption:
        encoder = open_encoder(name, request.without_name_option(), hardware)
        encoder.given_name = request.options["name"].strip()
        return encoder
    except NoSuchModel as error:
        known = [*ENCODERS, *plugins("encoders")]
        others = [name for name in familiar_models() if name != request.name]
        choices = [*known, "a Hugging Face model's name or folder"]
        guess = closest_match(request.name, [*known, *others])
        raise unknown_choice("encoder", request.name, choices, str(error), guess) from error


def _family(reference: str) -> Callable[..., Encoder]:
    """Import the class or function that a "module:name" within this package refers to."""
    family: Callable[..., Encoder] = resolve_name(f"{__package__}.{reference}")
    return family
