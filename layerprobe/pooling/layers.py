"""The `--layers` language, and combining pooled layers."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerprobe.core.errors import LayerprobeError, check_choice, nearest, unknown
from layerprobe.core.lists import CommaList, items

COMBINATIONS: dict[str, Callable[[list[Tensor]], Tensor]] = {
    "avg": lambda vectors: torch.stack(vectors).mean(0),
    "concat": lambda vectors: torch.cat(vectors, 1),
}
"""Each maps one (sentences, width) tensor per layer to a single one."""

_SYNTAX = "Also -1 for the last, ranges such as 1-4, all, avg:1+2 and concat:all."


@dataclass(frozen=True)
class LayerChoice:
    """One layer, or several combined in the order written."""

    label: str
    """As typed, with negative numbers resolved."""
    layers: tuple[str, ...]
    combination: str = "concat"


def parse_layers(
    text: CommaList, widths: Mapping[str, int], stored: Sequence[str] | None = None
) -> list[LayerChoice]:
    """Resolve `--layers` against an encoder's layers. `stored` narrows what `all` means."""
    numbered = [name for name in widths if name.isdecimal()]
    everything = [name for name in numbered if stored is None or name in stored]

    def resolve(name: str) -> str:
        if re.fullmatch(r"-?[0-9]{1,9}", name):
            if -len(numbered) <= int(name) < len(numbered):
                return numbered[int(name)]
            raise unknown("layer", name, widths, _SYNTAX, numbered[-1 if int(name) > 0 else 0])
        if name not in widths:
            raise unknown("layer", name, widths, _SYNTAX, nearest(name, [*widths, "all"]))
        return name

    def expand(term: str) -> tuple[str, list[str]]:
        if term == "all":
            return term, everything
        if ends := re.fullmatch(r"(-?[0-9]+)-(-?[0-9]+)", term):
            first, last = (int(resolve(end)) for end in ends.groups())
            step = 1 if first <= last else -1
            return f"{first}-{last}", [str(i) for i in range(first, last + step, step)]
        return resolve(term), [resolve(term)]

    choices: list[LayerChoice] = []
    for entry in items(text, "layers"):
        combination, colon, terms = entry.lower().replace(" ", "").rpartition(":")
        if not colon:
            choices.extend(LayerChoice(layer, (layer,)) for layer in expand(terms)[1])
            continue
        check_choice("layer combination", combination, COMBINATIONS)
        labels, groups = zip(*map(expand, terms.split("+")), strict=True)
        layers = tuple(layer for group in groups for layer in group)
        if combination == "avg" and len({widths[layer] for layer in layers}) > 1:
            sizes = ", ".join(f"{layer} is {widths[layer]} wide" for layer in layers)
            raise LayerprobeError(f"Cannot average '{entry}': {sizes}. Use concat: instead.")
        choices.append(LayerChoice(f"{combination}:{'+'.join(labels)}", layers, combination))
    return list(dict.fromkeys(choices))
