"""The `--layers` language, and combining pooled layers."""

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

_SYNTAX = "Also -1 for the last, ranges such as 1-4, all, avg:1+2, concat:all and mix:all."
_MOST_LISTED = 60


@dataclass(frozen=True)
class LayerChoice:
    """One layer, or several combined in the order written."""

    label: str
    """As typed, with negative numbers resolved."""
    layers: tuple[str, ...]
    combination: str = "concat"


def _matches(name: str, glob: str) -> bool:
    """A star stops at a dot, so that `blocks.*` leaves the blocks' own parts out."""
    pieces, patterns = name.split("."), glob.split(".")
    return len(pieces) == len(patterns) and all(map(fnmatchcase, pieces, patterns))


def parse_layers(
    text: CommaList, layer_spec: LayerSpec, stored: Sequence[str] | None = None
) -> list[LayerChoice]:
    """Resolve `--layers` against an encoder's layers. `stored` narrows what `all` means."""
    main, names = layer_spec.main_layers, list(layer_spec.widths)
    listed = names if len(names) <= _MOST_LISTED else [*main, "and the parts of these"]

    def among(layers: list[str]) -> list[str]:
        return [name for name in layers if stored is None or name in stored]

    def resolve(name: str) -> str:
        if re.fullmatch(r"-?[0-9]{1,9}", name):
            if -len(main) <= int(name) < 0:
                return main[int(name)]
            if str(int(name)) in names:
                return str(int(name))
            raise unknown_choice("layer", name, listed, _SYNTAX, main[-1 if int(name) > 0 else 0])
        for known in sorted(names, key=name.__ne__):
            if known.lower() == name.lower():
                return known
        raise unknown_choice("layer", name, listed, _SYNTAX, closest_match(name, [*names, "all"]))

    def expand(term: str) -> tuple[str, list[str]]:
        if term.lower() == "all":
            return "all", among(main) or among(names) or main
        if "*" in term and (matches := among([n for n in names if _matches(n, term)])):
            return term, matches
        if ends := re.fullmatch(r"(-?[0-9]+)-(-?[0-9]+)", term):
            first, last = map(resolve, ends.groups())
            if {first, last} <= set(main):
                low, high = sorted(map(main.index, (first, last)))
                span = main[low : high + 1][:: 1 if main[low] == first else -1]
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
