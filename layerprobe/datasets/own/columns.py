"""Telling a table's columns by their names."""

import re
from collections.abc import Mapping, Sequence

from layerprobe.core.errors import LayerprobeError, nearest

USUAL = {
    "text": (
        "text",
        "sentence",
        "sentence1",
        "text1",
        "sentencea",
        "texta",
        "premise",
        "question1",
    ),
    "text2": ("sentence2", "text2", "sentenceb", "textb", "hypothesis", "question2"),
    "label": ("label", "labels", "class", "category", "goldlabel", "target"),
    "score": ("score", "similarity", "relatedness", "similarityscore", "relatednessscore"),
    "split": ("split", "partition"),
    "group": ("group", "groupid"),
}
"""Each role's usual names. An option of the role's own name overrides them."""
NO_COLUMN = "none"


def _bare(name: object) -> str:
    return re.sub(r"[\s_\-.\ufeff]", "", str(name)).casefold()


def candidates(header: Sequence[object], options: Mapping[str, str]) -> dict[str, list[int]]:
    """The columns that could play each role."""
    names = ["" if name is None else _bare(name) for name in header]
    named = {_bare(options[role]) for role in USUAL if role in options}
    found = {}
    for role, usual in USUAL.items():
        wanted = {_bare(options[role])} - {NO_COLUMN} if role in options else set(usual) - named
        found[role] = [place for place, name in enumerate(names) if name and name in wanted]
    for role, other in (("label", "score"), ("score", "label")):
        if options.get(role, NO_COLUMN) != NO_COLUMN and other not in options:
            found[other] = []
    return found


def is_header(row: Sequence[object], options: Mapping[str, str]) -> bool:
    """Whether a row names a text column, and a label or score."""
    found = candidates(row, options)
    return bool(found["text"] and (found["label"] or found["score"]))


def choose_columns(
    header: Sequence[object], options: Mapping[str, str], where: str
) -> dict[str, int]:
    """Each role's column, for the roles that the table has."""
    found, names = candidates(header, options), [str(name) for name in header if name is not None]
    listing = f"Its columns are {', '.join(repr(name[:30]) for name in names[:30]) or 'none'}."
    for role, places in found.items():
        if not places and options.get(role, NO_COLUMN) != NO_COLUMN:
            guess = nearest(options[role], names)
            hint = f" Did you mean '{guess}'?" * bool(guess)
            raise LayerprobeError(f"{where} has no column '{options[role]}'.{hint} {listing}")
        if len(places) > 1:
            both = " and ".join(f"'{header[place]}'" for place in places)
            raise LayerprobeError(
                f"{where}: columns {both} could each be the {role}. Rename one, or choose with "
                f"FILE@{role}=COLUMN."
            )
    if not is_header(header, options):
        raise LayerprobeError(
            f"{where} has no column that is named like a {'label' if found['text'] else 'text'}. "
            f"{listing} Name them text and label, or write FILE@text=COLUMN@label=COLUMN. "
            "Without a header, add @header=none and count the columns from 1."
        )
    if found["label"] and found["score"]:
        raise LayerprobeError(
            f"{where} has both a label and a score. Choose with "
            f"FILE@label={header[found['label'][0]]} or FILE@score={header[found['score'][0]]}."
        )
    return {role: places[0] for role, places in found.items() if places}
