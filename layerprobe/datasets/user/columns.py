"""Deciding which of a table's columns holds the text, the label and each other role."""

import re
from collections.abc import Iterable, Mapping, Sequence

from layerprobe.core.errors import LayerprobeError, closest_match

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
TEXT_ROLES = ("text", "text2")
NO_COLUMN = "none"

_PAIRS = (
    ("text", "textpair"),
    ("question", "sentence"),
    ("question", "passage"),
    ("question", "answer"),
)
"""Names that make a pair only when a table has both."""
_LIKELY_TEXTS = (
    *("statement", "prompt", "review", "comment", "content", "body", "tweet", "post", "message"),
    *("question", "query", "utterance", "claim", "headline", "title", "document", "abstract"),
    *("input", "passage", "paragraph", "description", "commenttext", "reviewtext", "reviewbody"),
)
_LIKELY_LABELS = ("sentiment", "polarity", "intent", "topic", "emotion", "stance")
"""Like `_LIKELY_TEXTS`, these count only in a table that has none of the role's usual names."""
_GOOD_AND_BAD = ("sentencegood", "sentencebad")
_LEAST_WORDS = 3
# A word with a letter in it. In scripts without spaces, two characters count as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")


def is_long_text(cells: Iterable[object]) -> bool:
    """Whether most of a column's filled cells are text of several words."""
    texts = [cell[:200] for cell in cells if isinstance(cell, str) and cell.strip()]
    return 2 * sum(len(_WORD.findall(text)) >= _LEAST_WORDS for text in texts) > len(texts)


def _bare(name: object) -> str:
    return "" if name is None else re.sub(r"[\s_\-.\ufeff]", "", str(name)).casefold()


def _places(header: Sequence[object], names: Iterable[str]) -> list[int]:
    wanted = set(names) - {""}
    return [place for place, name in enumerate(header) if _bare(name) in wanted]


def candidates(header: Sequence[object], options: Mapping[str, str]) -> dict[str, list[int]]:
    """The columns that could play each role, by the options or else by the usual names."""
    taken = {_bare(options[role]) for role in USUAL if role in options}
    # Rows may be grouped by one of their own texts, so a group's column can still be a text.
    taken_from_texts = {_bare(options[role]) for role in USUAL.keys() - {"group"} & options.keys()}
    found = {}
    for role, usual in USUAL.items():
        if role in options:
            found[role] = _places(header, {_bare(options[role])} - {NO_COLUMN})
            continue
        found[role] = _places(header, set(usual) - taken)
        if role in TEXT_ROLES and not found[role]:
            found[role] = _places(header, set(usual) - taken_from_texts)
    if not found["text2"] and options.keys().isdisjoint(TEXT_ROLES):
        for pair in _PAIRS:
            first, second = (_places(header, {name} - taken_from_texts) for name in pair)
            if first and second and set(found["text"]) <= {*first, *second}:
                found["text"], found["text2"] = first, second
                break
    for role, other in (("label", "score"), ("score", "label")):
        if options.get(role, NO_COLUMN) != NO_COLUMN and other not in options:
            found[other] = []
    return found


def label_columns(header: Sequence[object], options: Mapping[str, str]) -> list[int]:
    """The columns that could hold the label or the score."""
    found = candidates(header, options)
    if found["label"] or found["score"] or "label" in options:
        return found["label"] + found["score"]
    taken = {place for places in found.values() for place in places}
    return [place for place in _places(header, _LIKELY_LABELS) if place not in taken]


def contrast_columns(header: Sequence[object], options: Mapping[str, str]) -> list[int]:
    """The columns that each hold one class's texts, as in minimal pairs. Usually there are none."""
    if "contrast" in options:
        names = list(map(_bare, options["contrast"].split("+")))
    elif (
        options.keys().isdisjoint(["text", "label", "score"])
        and not (candidates(header, options)["text"])
    ):
        names = list(_GOOD_AND_BAD)
    else:
        return []
    places = [place for name in names for place in _places(header, [name])]
    return places if len(set(places)) == len(names) > 1 else []


def is_header(row: Sequence[object], options: Mapping[str, str], *, sure: bool) -> bool:
    """Whether a row names a text and a label or score; unless `sure`, by likely names too."""
    if not sure:
        return names_a_text(row, options) and bool(label_columns(row, options))
    found = candidates(row, options)
    return bool(found["text"] and (found["label"] or found["score"])) or bool(
        contrast_columns(row, options)
    )


def names_a_text(row: Sequence[object], options: Mapping[str, str]) -> bool:
    """Whether one of a row's cells is a usual or likely name for a column of texts."""
    return bool(candidates(row, options)["text"] or _places(row, _LIKELY_TEXTS))


def column_listing(header: Sequence[object]) -> str:
    """A sentence that names a table's columns, for a message."""
    names = [repr(str(name)[:30]) for name in header if name is not None]
    return f"Its columns are {', '.join(names[:30]) or 'none'}."


def choose_columns(
    header: Sequence[object], long_text: Sequence[int], options: Mapping[str, str], where: str
) -> dict[str, int]:
    """Each role's column, for the roles that the table has, in the order of `USUAL`.

    `long_text` lists the columns that hold long text.
    """
    found, listing = candidates(header, options), column_listing(header)
    if not found["score"]:
        found["label"] = label_columns(header, options)
    if not found["text"] and "text" not in options:
        found["text"] = _likely_text(header, long_text, found)
    for role, places in found.items():
        if not places and options.get(role, NO_COLUMN) != NO_COLUMN:
            guess = closest_match(options[role], [str(name) for name in header if name is not None])
            hint = f" Did you mean '{guess}'?" if guess else ""
            raise LayerprobeError(f"{where} has no column '{options[role]}'.{hint} {listing}")
    if not found["text"] or not (found["label"] or found["score"]):
        raise LayerprobeError(
            f"{where} has no column that is named like a {'label' if found['text'] else 'text'}. "
            f"{listing} Name them text and label, or write FILE@text=COLUMN@label=COLUMN. "
            "Without a header, add @header=none and count the columns from 1."
        )
    for role, places in found.items():
        if len(places) > 1:
            both = " and ".join(f"'{header[place]}'" for place in places)
            raise LayerprobeError(
                f"{where}: columns {both} could each be the {role}. Rename one, or choose with "
                f"FILE@{role}=COLUMN."
            )
    if found["label"] and found["score"]:
        raise LayerprobeError(
            f"{where} has both a label and a score. Choose with "
            f"FILE@label={header[found['label'][0]]} or FILE@score={header[found['score'][0]]}."
        )
    return {role: places[0] for role, places in found.items() if places}


def _likely_text(
    header: Sequence[object], long_text: Sequence[int], found: Mapping[str, list[int]]
) -> list[int]:
    """The free columns of long text, or if all text is short, those with a likely name."""
    taken = {place for role, places in found.items() if role != "group" for place in places}
    free = [place for place in long_text if place not in taken]
    free = free or [place for place in _places(header, _LIKELY_TEXTS) if place not in taken]
    return [place for place in free if place not in found["group"]] or free
