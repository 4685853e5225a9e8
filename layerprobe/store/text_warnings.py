"""Words a part's saved counts of empty, truncated or out-of-vocabulary sentences as warnings."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.core.ragged import Tokenized, offsets_of

LOW_COVERAGE = 0.9
"""A vocabulary that knows a smaller share of the words than this gets a warning."""

TEXT_PROBLEMS = {
    "empty_rows": "row(s) are empty; those with no tokens at all pool to zeros",
    "truncated_rows": "row(s) were truncated at the model's length limit",
    "words_without_tokens": "word(s) have no token",
    "doubled_start_rows": (
        "row(s) have the start token, such as <s> or [CLS], twice, which changes their values; "
        "it is added for you, so leave it out of the text and the template"
    ),
    "altered_rows": (
        "row(s) have a turn that the chat template rewrites, repeats or drops; such a turn has "
        "only the tokens that are certainly its own, which may be none"
    ),
    "control_token_rows": (
        "row(s) spell out a special token in a message; the model reads it as that token, and it "
        "counts as part of the message"
    ),
}
"""What follows each count of a part's summary, in a warning."""
_BRACKETED = re.compile(r"<.+>|\[.+\]")


def describe_text_problems(
    summary: Mapping[str, Any], *, any_coverage: bool, place: Callable[[int], str]
) -> list[str]:
    """Return a clause for each problem with the text that a part's summary counts.

    Args:
        summary: The counts from `Part.summary`.
        any_coverage: Whether to report every fixed vocabulary's coverage, and not only coverage
            below `LOW_COVERAGE`.
        place: Names an input row, for the problems whose first row the summary has.
    """
    coverage = summary.get("coverage", {})
    shares = [
        f"{name} {share:.2%}"
        for name, share in coverage.items()
        if any_coverage or share < LOW_COVERAGE
    ]
    counts = {key: summary.get(key) for key in TEXT_PROBLEMS}
    if coverage and not shares:
        del counts["words_without_tokens"]  # they are the words that the vocabulary lacks
    firsts = {key: f". First: {place(row)}" for key, row in summary.get("first_rows", {}).items()}
    found = [
        f"{count} {TEXT_PROBLEMS[key]}{firsts.get(key, '')}"
        for key, count in counts.items()
        if count
    ]
    if lost := summary.get("tokens_lost"):
        share = lost / (lost + summary["tokens_read"])
        found.append(f"{share:.2%} of the tokens are lost to truncation; see --set long=")
    if shares:
        found.append(f"vocabulary coverage: {', '.join(shares)} of the words")
    return found


def doubled_starts(text: Tokenized) -> NDArray[np.bool_]:
    """Return a (sentences,) mask of the sentences that repeat the start token added to them.

    A start token is a first token that is special and is written in brackets, as <s> and [CLS] are.
    The repeat comes directly after it, or opens the text that follows a template.
    """
    ids = text.tokens.ids
    lengths = text.tokens.lengths
    doubled = np.zeros(len(lengths), bool)
    rows = np.flatnonzero(lengths > 2)  # an empty text may be <s><s>, where one token also ends it
    starts = offsets_of(lengths)[rows]
    start_ids = [
        i for i in np.unique(ids[starts]) if _BRACKETED.fullmatch(text.tokens.vocabulary[i])
    ]
    has_start = text.special[starts] & np.isin(ids[starts], start_ids)
    rows = rows[has_start]
    starts = starts[has_start]
    ordinary = np.append(np.flatnonzero(~text.special), len(ids))
    first_ordinary = ordinary[np.searchsorted(ordinary, starts)]
    first_ordinary = np.where(first_ordinary < starts + lengths[rows], first_ordinary, starts + 1)
    doubled[rows] = (ids[starts + 1] == ids[starts]) | (ids[first_ordinary] == ids[starts])
    return doubled
