"""What to tell the user about rows of text that did not go through an encoder as they stand."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Tokenized, offsets_of

LOW_COVERAGE = 0.9
"""A vocabulary that knows a smaller share of the words than this gets a warning."""

_COUNTED = {
    "empty_rows": "row(s) are empty; those with no tokens at all pool to zeros",
    "truncated_rows": "row(s) were truncated at the model's length limit",
    "words_without_tokens": "word(s) have no token",
    "doubled_start_rows": (
        "row(s) have the start token, such as <s> or [CLS], twice, which changes their values; "
        "it is added for you, so leave it out of the text and the template"
    ),
}
_MARKER = re.compile(r"<.+>|\[.+\]")


def describe_oddities(summary: Mapping[str, Any], *, any_coverage: bool) -> list[str]:
    """A clause for each oddity in a part's summary.

    Without `any_coverage`, the words that a fixed vocabulary lacks count only if they are many.
    """
    coverage = summary.get("coverage", {})
    shares = [
        f"{name} {share:.2%}"
        for name, share in coverage.items()
        if any_coverage or share < LOW_COVERAGE
    ]
    counts = {key: summary.get(key) for key in _COUNTED}
    if coverage and not shares:
        del counts["words_without_tokens"]  # they are the words that the vocabulary lacks
    found = [f"{count} {_COUNTED[key]}" for key, count in counts.items() if count]
    if lost := summary.get("tokens_lost"):
        share = lost / (lost + summary["tokens_read"])
        found.append(f"{share:.2%} of the tokens are lost to truncation; see --set long=")
    if shares:
        found.append(f"vocabulary coverage: {', '.join(shares)} of the words")
    return found


def doubled_starts(text: Tokenized) -> NDArray[np.bool_]:
    """(sentences,) whether a sentence repeats the start token that was added to it.

    A start token is a first token that is special and is written in brackets, as <s> and [CLS]
    are. The repeat comes directly after it, or opens the text that follows a template.
    """
    ids, lengths = text.tokens.ids, text.tokens.lengths
    doubled = np.zeros(len(lengths), bool)
    rows = np.flatnonzero(lengths > 2)  # an empty text may be <s><s>, where one token also ends it
    starts = offsets_of(lengths)[rows]
    markers = [i for i in np.unique(ids[starts]) if _MARKER.fullmatch(text.tokens.vocabulary[i])]
    has_start = text.special[starts] & np.isin(ids[starts], markers)
    rows, starts = rows[has_start], starts[has_start]
    own = np.append(np.flatnonzero(~text.special), len(ids))
    first_own = own[np.searchsorted(own, starts)]
    first_own = np.where(first_own < starts + lengths[rows], first_own, starts + 1)
    doubled[rows] = (ids[starts + 1] == ids[starts]) | (ids[first_own] == ids[starts])
    return doubled
