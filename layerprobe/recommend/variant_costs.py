"""Opens a run's encoders again, to time each variant and find the arguments that export it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import torch

from layerprobe.analysis.sizes import bytes_per_vector
from layerprobe.core.errors import LayerprobeError, first_line
from layerprobe.core.files import as_storage_path
from layerprobe.core.hashing import digest
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.messages import logger
from layerprobe.core.plugins import plugins
from layerprobe.encoders.base import Encoder
from layerprobe.exporter.fitted import FittingRun
from layerprobe.exporter.spec import plan_export
from layerprobe.extraction.settings import Settings
from layerprobe.pooling.layers import parse_layers
from layerprobe.recommend.timing import seconds_per_text
from layerprobe.store.root import read_header


class VariantName(NamedTuple):
    """The labels of a variant, as results.csv spells them."""

    encoder: str
    layers: str
    pooling: str


@dataclass(frozen=True)
class VariantCost:
    """What a variant costs to compute and to store, and how to export it."""

    depth: int
    """The index of its deepest layer among the encoder's layers."""
    vector_count: int
    """How many pooled vectors it is made of, which settles ties."""
    size: int | None
    """The bytes of one vector in float32, or None if its width is not known."""
    seconds: float | None
    """The time for one text, or None if the encoder could not be run."""
    export_arguments: dict[str, Any] | None
    """All that `layerprobe.export` needs but `out`, or None if it cannot be exported."""
    problem: str
    """Why there is no time, or else no export."""
    size_first: bool = False
    """Whether its size counts before its time. Otherwise the size only settles ties."""


def measure_costs(
    about: Mapping[str, Any],
    fitted_by: Mapping[VariantName, FittingRun],
    texts: Sequence[Any],
    device: torch.device,
) -> dict[VariantName, VariantCost]:
    """Return the costs of one encoder's variants. `about` is its entry in run.json.

    `fitted_by` lists the variants, each with the run and task from which to export any fitted
    steps. If the encoder cannot be run, the variants get a depth but no time.
    """
    names = list(fitted_by)
    try:
        return _timed_costs(about, fitted_by, texts, device)
    except (LayerprobeError, OSError, torch.OutOfMemoryError) as error:
        reason = f"{names[0].encoder} could not be timed: {first_line(error)}."
    layer_spec = _stored_layer_spec(about, names)
    found = {}
    for name in names:
        try:
            layers = _extracted_layers(name, layer_spec)
        except LayerprobeError:  # a combination of layers that only the lost store could name
            layers = tuple(layer_spec.widths)
        depth, count = _depth_and_vector_count(name, layers, layer_spec)
        size = bytes_per_vector(name.layers, name.pooling, layer_spec)
        found[name] = VariantCost(depth, count, size, None, None, reason)
    return found


def _timed_costs(
    about: Mapping[str, Any],
    fitted_by: Mapping[VariantName, FittingRun],
    texts: Sequence[Any],
    device: torch.device,
) -> dict[VariantName, VariantCost]:
    names, (encoder, settings) = list(fitted_by), _reopen(about, device)
    if not texts:
        raise LayerprobeError("the run's texts are missing. Run the sweep again to restore them")
    logger.info(f"Timing {names[0].encoder} on {len(texts)} texts.")
    layer_spec = encoder.layer_spec
    layers = {name: _extracted_layers(name, layer_spec) for name in names}
    wanted = {layer for of_variant in layers.values() for layer in of_variant}
    used = [layer for layer in layer_spec.widths if layer in wanted]
    encoder.require_layers(used)
    seconds, found = seconds_per_text(encoder, used, texts), {}
    for name, of_variant in layers.items():
        arguments, problem = None, ""
        try:
            run = fitted_by[name]
            spec = plan_export(
                encoder, name.layers, name.pooling, settings.pooling_options, run=run
            )
            arguments = _export_arguments(about["options"]["name"], settings, name)
            if spec.fitted:
                arguments["run"] = str(run.run.path)
                if len(run.run.info["tasks"]) > 1:
                    arguments["task"] = spec.fitted.task
        except LayerprobeError as error:
            problem = str(error)
        slowest = max(seconds[layer] for layer in of_variant)
        depth, count = _depth_and_vector_count(name, of_variant, layer_spec)
        size = bytes_per_vector(name.layers, name.pooling, layer_spec)
        found[name] = VariantCost(depth, count, size, slowest, arguments, problem)
    return found


def _extracted_layers(name: VariantName, layer_spec: LayerSpec) -> tuple[str, ...]:
    """Return the layer that must be computed for each of a variant's layers and heads."""
    choice = parse_layers(name.layers, layer_spec)[0]
    return tuple(layer_spec.locate(layer)[0] for layer in choice.layers)


def _reopen(about: Mapping[str, Any], device: torch.device) -> tuple[Encoder, Settings]:
    """Open an encoder with the run's options, or raise if it is no longer the same model."""
    options, identity = about["options"], about["identity"]
    # A live module's name is that of its class, which must not be looked up on the hub.
    if identity["family"] == "module" and options["name"].lower() not in plugins("encoders"):
        raise LayerprobeError("it was a live module")
    if identity["family"] == "arrays":
        raise LayerprobeError("its vectors were made elsewhere, so there is no model to run")
    given = {field.name: options[field.name] for field in fields(Settings) if field.name in options}
    settings = Settings.from_keywords(given | {"device": str(device)})
    encoder = settings.open_encoder(options["name"])
    if digest({**identity, **encoder.identity}) != about["key"]:
        changed = [k for k, v in encoder.identity.items() if digest(v) != digest(identity.get(k))]
        raise LayerprobeError(f"its {', '.join(changed)} has changed since the sweep")
    return encoder, settings


def _stored_layer_spec(about: Mapping[str, Any], names: Sequence[VariantName]) -> LayerSpec:
    """Return the run's or store's layers, or else guess their order: 2.attn, 2, 10, output."""
    if "anatomy" in about:
        return LayerSpec(**about["anatomy"])
    try:
        return read_header(as_storage_path(about["store"])).anatomy
    except (LayerprobeError, OSError):
        single = dict.fromkeys(name.layers for name in names if ":" not in name.layers)

    def sort_key(layer: str) -> tuple[float, bool]:
        number = re.search(r"[0-9]+", layer)
        return int(number[0]) if number else float("inf"), layer.isdecimal()

    return LayerSpec(dict.fromkeys(sorted(single, key=sort_key), 0))


def _depth_and_vector_count(
    name: VariantName, layers: Sequence[str], layer_spec: LayerSpec
) -> tuple[int, int]:
    depth = max(map(list(layer_spec.widths).index, layers), default=0)
    return depth, len(layers) * (name.pooling.count("+") + 1)


def _export_arguments(encoder: str, settings: Settings, name: VariantName) -> dict[str, Any]:
    arguments: dict[str, Any] = {"encoder": encoder, "layers": name.layers, "pooling": name.pooling}
    if settings.weights:
        arguments["weights"] = str(settings.weights)
    if settings.options:
        arguments["options"] = dict(settings.options)
    if settings.special_tokens != Settings.special_tokens:
        arguments["special_tokens"] = settings.special_tokens
    return arguments
