"""Parsing `--layers` values such as `1-4` or `avg:1+2`, and the ways to combine pooled layers."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from layerprobe.core.errors import LayerprobeError, check_choice, closest_match, unknown_choice
from layerprobe.core.layer_spec import HEADS, LayerSpec
from layerprobe.core.lazy import torch
from layerprobe.core.lists import CommaList, parse_list
from layerprobe.core.messages import logger

if TYPE_CHECKING:
    from torch import Tensor

COMBINATIONS: dict[str, Callable[[list[Tensor]], Tensor]] = {
    "avg": lambda vectors: torch.stack(vectors).mean(0),
    "concat": lambda vectors: torch.cat(vectors, 1),
    "mix": lambda vectors: torch.cat(vectors, 1),  # the probe weighs them as it trains
}
"""Each maps one (sentences, width) tensor per layer to a single one."""

_SYNTAX_HINT = "Also -1 for the last, ranges such as 1-4, all, avg:1+2, concat:all and mix:all."
_MAX_LISTED = 60
_ASKS_FOR_HEADS = re.compile(r"[^.a-z]+\.head.*", re.IGNORECASE)


@dataclass(frozen=True)
class LayerChoice:
    """One parsed entry of `--layers`: a single layer, or several combined in the order written."""

    label: str
    """As typed, with negative numbers resolved."""
    layers: tuple[str, ...]
    combination: str = "concat"


def _matches(name: str, glob: str) -> bool:
    """Return whether a layer's name matches a glob in which a star stops at a dot.

    So `blocks.*` leaves out the blocks' submodules.
    """
    pieces = name.split(".")
    patterns = glob.split(".")
    return len(pieces) == len(patterns) and all(map(fnmatchcase, pieces, patterns))


def has_mix(text: CommaList) -> bool:
    """Return whether `--layers` asks for a `mix:`, which needs no encoder to tell."""
    entries = parse_list(text, "layers")
    return any(entry.replace(" ", "").lower().startswith("mix:") for entry in entries)


def note_vocabulary_layers(text: CommaList, layer_spec: LayerSpec) -> None:
    """Tell the user if `all` or a negative number passes over a layer as wide as the vocabulary."""
    entries = [entry.replace(" ", "").lower() for entry in parse_list(text, "layers")]
    terms = {term for entry in entries for term in entry.rpartition(":")[2].split("+")}
    if "all" in terms or any(re.search(r"(^|-)-[0-9]", term) for term in terms):
        for layer in layer_spec.vocabulary_layers:
            if layer.lower() not in terms:
                logger.warning(
                    f"Leaving out {layer}, which is as wide as the vocabulary "
                    f"({layer_spec.widths[layer]:,}), so the last layer is "
                    f"{layer_spec.main_layers[-1]}. Name it in --layers to include it."
                )


def _as_range(numbers: Sequence[int]) -> str:
    """Return ascending numbers as '1 to 12' if none between is missing, or else as a list."""
    if len(numbers) > 2 and numbers[-1] - numbers[0] + 1 == len(numbers):
        return f"{numbers[0]} to {numbers[-1]}"
    return ", ".join(map(str, numbers))


def _unknown_head(name: str, layer_spec: LayerSpec) -> LayerprobeError:
    """Return the error for a name or glob that asks for attention heads and matches none."""
    if layer_spec.head_counts is None:
        return LayerprobeError(
            f"Cannot give '{name}': no attention heads are known for this encoder. Only a Hugging "
            "Face model has them, if it is named by its folder or its name on the hub. A store "
            "from an earlier release learns of them when `extract` or `sweep` next uses it."
        )
    if not layer_spec.head_counts:
        return LayerprobeError(
            f"Cannot give '{name}': no attention heads were found in this model. In none of its "
            "blocks does a linear layer take the product of attention weights and values "
            "unchanged. Choose other layers; `layerprobe layers` lists them."
        )
    blocks: dict[int, list[int]] = {}
    for layer, count in layer_spec.head_counts.items():
        blocks.setdefault(count, []).append(int(layer.removesuffix(HEADS)))
    known = "; ".join(
        f"head0 to head{count - 1} in layer(s) {_as_range(numbers)}"
        for count, numbers in blocks.items()
    )
    example = next(iter(layer_spec.heads))
    return LayerprobeError(
        f"Unknown head '{name}'. This model has {known}. Write one as {example}, or all as *.head*."
    )


def parse_layers(
    text: CommaList, layer_spec: LayerSpec, stored: Sequence[str] | None = None
) -> list[LayerChoice]:
    """Parse `--layers` against an encoder's layers, dropping duplicates.

    If `stored` is given, `all` and globs match only those layers. A glob matches attention heads
    only if it spells out `.head`, so `12.*` is that block's sublayers.
    """
    main = layer_spec.main_layers
    names = [name for name in layer_spec.widths if not layer_spec.head_count(name)]
    listed = names if len(names) <= _MAX_LISTED else [*main, "and the parts of these"]

    def only_stored(layers: list[str]) -> list[str]:
        if stored is None:
            return layers
        return [name for name in layers if name in stored or layer_spec.locate(name)[0] in stored]

    def resolve(name: str) -> str:
        """Return the name of the one layer that a number or a name in any case refers to."""
        if re.fullmatch(r"-?[0-9]{1,9}", name):
            if -len(main) <= int(name) < 0:
                return main[int(name)]
            if str(int(name)) in names:
                return str(int(name))
            raise unknown_choice(
                "layer", name, listed, _SYNTAX_HINT, main[-1 if int(name) > 0 else 0]
            )
        for known in sorted(names, key=lambda known: known != name):  # an exact match first
            if known.lower() == name.lower():
                return known
        if name.lower() in layer_spec.heads or name.lower() in layer_spec.widths:
            return name.lower()
        if _ASKS_FOR_HEADS.fullmatch(name):
            raise _unknown_head(name, layer_spec)
        raise unknown_choice(
            "layer", name, listed, _SYNTAX_HINT, closest_match(name, [*names, "all"])
        )

    def expand(term: str) -> tuple[str, list[str]]:
        """Return the label and the layers of `all`, a glob, a range or a single layer."""
        if term.lower() == "all":
            others = only_stored(names) or only_stored(list(layer_spec.widths))
            return "all", only_stored(main) or others or main
        if "*" in term and (matches := only_stored([n for n in names if _matches(n, term)])):
            return term, matches
        if "*" in term and _ASKS_FOR_HEADS.fullmatch(term):
            heads = [name for name in layer_spec.heads if _matches(name, term.lower())]
            heads = heads or [n for n in layer_spec.head_counts or () if _matches(n, term.lower())]
            if heads:
                return term.lower(), only_stored(heads) or heads
        if ends := re.fullmatch(r"(-?[0-9]+)-(-?[0-9]+)", term):
            first, last = map(resolve, ends.groups())
            if {first, last} <= set(main):
                low, high = sorted(map(main.index, (first, last)))
                span = main[low : high + 1]
                if main[low] != first:
                    span = span[::-1]
                return f"{first}-{last}" if (first + last).isdecimal() else "+".join(span), span
        return resolve(term), [resolve(term)]

    choices: list[LayerChoice] = []
    for entry in parse_list(text, "layers"):
        combination, colon, terms = entry.replace(" ", "").rpartition(":")
        if not colon:
            choices.extend(LayerChoice(layer, (layer,)) for layer in expand(terms)[1])
            continue
        check_choice("layer combination", combination := combination.lower(), COMBINATIONS)
        labels, groups = zip(*map(expand, terms.split("+")), strict=True)
        layers = tuple(layer for group in groups for layer in group)
        choices.append(LayerChoice(f"{combination}:{'+'.join(labels)}", layers, combination))
    return list(dict.fromkeys(choices))
