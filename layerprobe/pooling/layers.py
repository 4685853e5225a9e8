"""Parsing `--layers` values such as `1-4` or `avg:1+2`, and the ways to combine pooled layers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch
from torch import Tensor

from layerprobe.core.errors import check_choice, closest_match, unknown_choice
from layerprobe.core.layer_spec import LayerSpec
from layerprobe.core.lists import CommaList, parse_list

COMBINATIONS: dict[str, Callable[[list[Tensor]], Tensor]] = {
    "avg": lambda vectors: torch.stack(vectors).mean(0),
    "concat": lambda vectors: torch.cat(vectors, 1),
    "mix": lambda vectors: torch.cat(vectors, 1),  # the probe weighs them as it trains
}
"""Each maps one (sentences, width) tensor per layer to a single one."""

_SYNTAX_HINT = "Also -1 for the last, ranges such as 1-4, all, avg:1+2, concat:all and mix:all."
_MAX_LISTED = 60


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


def parse_layers(
    text: CommaList, layer_spec: LayerSpec, stored: Sequence[str] | None = None
) -> list[LayerChoice]:
    """Parse `--layers` against an encoder's layers, dropping duplicates.

    If `stored` is given, `all` and globs match only those layers.
    """
    main = layer_spec.main_layers
    names = list(layer_spec.widths)
    listed = names if len(names) <= _MAX_LISTED else [*main, "and the parts of these"]

    def only_stored(layers: list[str]) -> list[str]:
        return [name for name in layers if stored is None or name in stored]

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
        raise unknown_choice(
            "layer", name, listed, _SYNTAX_HINT, closest_match(name, [*names, "all"])
        )

    def expand(term: str) -> tuple[str, list[str]]:
        """Return the label and the layers of `all`, a glob, a range or a single layer."""
        if term.lower() == "all":
            return "all", only_stored(main) or only_stored(names) or main
        if "*" in term and (matches := only_stored([n for n in names if _matches(n, term)])):
            return term, matches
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
