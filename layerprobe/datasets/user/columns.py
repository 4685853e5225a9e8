"""Deciding which of a table's columns holds the text, the label and each other role."""

import re
from collections.abc import Iterable, Mapping, Sequence

from layerprobe.core.errors import LayerprobeError, closest_match

USUAL_NAMES = {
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
"""The usual column names for each role. An option such as `@text=` overrides them."""
TEXT_ROLES = ("text", "text2")
SPAN_ROLES = ("span", "span2")
STRUCTURED_ROLES = ("messages", *SPAN_ROLES)
"""The roles whose cells may be lists. The usual name of such a column is its role."""
NO_COLUMN = "none"

_PAIR_NAMES = (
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
_MINIMAL_PAIR_NAMES = ("sentencegood", "sentencebad")
_MIN_WORDS = 3
# A word with a letter in it. In scripts without spaces, two characters count as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")


def is_long_text(cells: Iterable[object]) -> bool:
    """Return whether most of a column's filled cells are text of several words."""
    texts = [cell[:200] for cell in cells if isinstance(cell, str) and cell.strip()]
    return 2 * sum(len(_WORD.findall(text)) >= _MIN_WORDS for text in texts) > len(texts)


def normalized_name(name: object) -> str:
    """Return a column's name without case, spaces or separators: 'textb' for 'Text_B'."""
    return "" if name is None else re.sub(r"[\s_\-.\ufeff]", "", str(name)).casefold()


def columns_named(header: Sequence[object], names: Iterable[str]) -> list[int]:
    """Return the indices of the columns whose normalised name is among `names`."""
    wanted = set(names) - {""}
    return [column for column, name in enumerate(header) if normalized_name(name) in wanted]


def candidate_columns(header: Sequence[object], options: Mapping[str, str]) -> dict[str, list[int]]:
    """Return the columns that could play each role, by the options or else the usual names."""
    taken = {normalized_name(options[role]) for role in USUAL_NAMES if role in options}
    # Rows may be grouped by one of their own texts, so a group's column can still be a text.
    roles_given = (USUAL_NAMES.keys() - {"group"}) & options.keys()
    taken_from_texts = {normalized_name(options[role]) for role in roles_given}
    found = {}
    for role, usual in USUAL_NAMES.items():
        if role in options:
            found[role] = columns_named(header, {normalized_name(options[role])} - {NO_COLUMN})
            continue
        found[role] = columns_named(header, set(usual) - taken)
        if role in TEXT_ROLES and not found[role]:
            found[role] = columns_named(header, set(usual) - taken_from_texts)
    if not found["text2"] and options.keys().isdisjoint(TEXT_ROLES):
        for pair in _PAIR_NAMES:
            first, second = (columns_named(header, {name} - taken_from_texts) for name in pair)
            if first and second and set(found["text"]) <= {*first, *second}:
                found["text"], found["text2"] = first, second
                break
    for role, other in (("label", "score"), ("score", "label")):
        if options.get(role, NO_COLUMN) != NO_COLUMN and other not in options:
            found[other] = []
    return found


def structured_column(
    header: Sequence[object], role: str, options: Mapping[str, str], where: str
) -> int | None:
    """Return the column of one of `STRUCTURED_ROLES`, if any. One that is named must exist."""
    if role not in options:
        # Rows may be grouped by their span.
        given = ({*USUAL_NAMES, *STRUCTURED_ROLES} - {"group"}) & options.keys()
        taken = {normalized_name(options[other]) for other in given}
        return next(iter(columns_named(header, {role} - taken)), None)
    if options[role] == NO_COLUMN:
        return None
    if found := columns_named(header, [normalized_name(options[role])]):
        return found[0]
    raise LayerprobeError(f"{where} has no column '{options[role]}'. {column_listing(header)}")


def label_columns(header: Sequence[object], options: Mapping[str, str]) -> list[int]:
    """Return the columns that could hold the label or the score."""
    found = candidate_columns(header, options)
    if found["label"] or found["score"] or "label" in options:
        return found["label"] + found["score"]
    taken = {column for columns in found.values() for column in columns}
    return [column for column in columns_named(header, _LIKELY_LABELS) if column not in taken]


def contrast_columns(header: Sequence[object], options: Mapping[str, str]) -> list[int]:
    """Return the columns that each hold one class's texts, as in minimal pairs, if any."""
    if "contrast" in options:
        names = list(map(normalized_name, options["contrast"].split("+")))
    elif (
        options.keys().isdisjoint(["text", "label", "score"])
        and not (candidate_columns(header, options)["text"])
    ):
        names = list(_MINIMAL_PAIR_NAMES)
    else:
        return []
    columns = [column for name in names for column in columns_named(header, [name])]
    return columns if len(set(columns)) == len(names) > 1 else []


def is_header(row: Sequence[object], options: Mapping[str, str], *, sure: bool) -> bool:
    """Return whether a row names a text and a label or score.

    With `sure`, only usual names and options count. Without it, likely names do too. With
    `text=none`, a label or score is enough.
    """
    if options.get("messages", NO_COLUMN) != NO_COLUMN:
        options = {**options, "text": options["messages"]}
    if options.get("text") == NO_COLUMN:
        return bool(label_columns(row, options))
    if not sure:
        return names_a_text(row, options) and bool(label_columns(row, options))
    found = candidate_columns(row, options)
    if found["text"] and (found["label"] or found["score"]):
        return True
    return bool(contrast_columns(row, options))


def names_a_text(row: Sequence[object], options: Mapping[str, str]) -> bool:
    """Return whether one of a row's cells is a usual or likely name for a column of texts."""
    return bool(candidate_columns(row, options)["text"] or columns_named(row, _LIKELY_TEXTS))


def column_listing(header: Sequence[object]) -> str:
    """Return a sentence that names a table's columns, for a message."""
    names = [repr(str(name)[:30]) for name in header if name is not None]
    return f"Its columns are {', '.join(names[:30]) or 'none'}."


def choose_columns(
    header: Sequence[object], long_text: Sequence[int], options: Mapping[str, str], where: str
) -> dict[str, int]:
    """Return the column of each role that a table has, or raise if that is ambiguous.

    Args:
        header: The table's column names.
        long_text: The indices of the columns that hold long text.
        options: The task's `@KEY=VALUE` options.
        where: The table's file or name, for messages.

    Returns:
        Column indices by role, in the order of `USUAL_NAMES`.
    """
    found = candidate_columns(header, options)
    listing = column_listing(header)
    if not found["score"]:
        found["label"] = label_columns(header, options)
    if not found["text"] and "text" not in options:
        found["text"] = _likely_text(header, long_text, found)
    for role, columns in found.items():
        if not columns and options.get(role, NO_COLUMN) != NO_COLUMN:
            guess = closest_match(options[role], [str(name) for name in header if name is not None])
            hint = f" Did you mean '{guess}'?" if guess else ""
            raise LayerprobeError(f"{where} has no column '{options[role]}'.{hint} {listing}")
    if not found["text"] or not (found["label"] or found["score"]):
        raise LayerprobeError(
            f"{where} has no column that is named like a {'label' if found['text'] else 'text'}. "
            f"{listing} Name them text and label, or write FILE@text=COLUMN@label=COLUMN. "
            "Without a header, add @header=none and count the columns from 1."
        )
    for role, columns in found.items():
        if len(columns) > 1:
            both = " and ".join(f"'{header[column]}'" for column in columns)
            raise LayerprobeError(
                f"{where}: columns {both} could each be the {role}. Rename one, or choose with "
                f"FILE@{role}=COLUMN."
            )
    if found["label"] and found["score"]:
        raise LayerprobeError(
            f"{where} has both a label and a score. Choose with "
            f"FILE@label={header[found['label'][0]]} or FILE@score={header[found['score'][0]]}."
        )
    return {role: columns[0] for role, columns in found.items() if columns}


def text_columns(
    header: Sequence[object], long_text: Sequence[int], options: Mapping[str, str]
) -> list[int]:
    """Return the columns that `choose_columns` could take for the text."""
    found = candidate_columns(header, options) | {"label": label_columns(header, options)}
    return found["text"] or _likely_text(header, long_text, found)


def _likely_text(
    header: Sequence[object], long_text: Sequence[int], found: Mapping[str, list[int]]
) -> list[int]:
    """Return the unused columns of long text or, failing that, those with a likely name."""
    taken = {column for role, columns in found.items() if role != "group" for column in columns}
    free = [column for column in long_text if column not in taken]
    free = free or [
        column for column in columns_named(header, _LIKELY_TEXTS) if column not in taken
    ]
    return [column for column in free if column not in found["group"]] or free
