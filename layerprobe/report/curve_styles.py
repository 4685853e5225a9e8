"""Gives the colours, markers and dashes that tell curves apart."""

import colorsys

# Okabe and Ito's colours, without the yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MORE_COLOURS = ("#8E5BD9", "#B5304F", "#6FA82B", "#17A5B5", "#A8601C", "#5566E0")
GREY = "#59636E"
CONTROL_COLOURS = (GREY, "#8C6D31", "#7F8C4A", "#8672B5", "#9AA0A6", "#4F8A8B", "#A8787A")
_MARKERS = "os^DvPX<>p*"
_DASHES = ((1, 2), (6, 2, 1, 2), (5, 3), (2, 5), (3, 2, 1, 2, 1, 2), (10, 3), (8, 2, 3, 2))
MOST_ENCODERS = len(COLOURS) + len(_MORE_COLOURS)
"""How many encoders can share a chart."""


def curve_style(number: int) -> tuple[str, str]:
    """Return the colour and the marker of a run's curve number `number`. No colour comes twice."""
    named, marker = (*COLOURS, *_MORE_COLOURS), _MARKERS[number % len(_MARKERS)]
    if number < len(named):
        return named[number], marker
    # Steps of the golden ratio spread any number of hues evenly.
    rgb = colorsys.hls_to_rgb(number * 0.618034 % 1, (0.38, 0.55)[number % 2], 0.65)
    return "#" + "".join(f"{round(255 * share):02X}" for share in rgb), marker


def dash_pattern(number: int) -> tuple[int, ...]:
    """Return a dash pattern. Once all are used they come again, with longer gaps."""
    rounds, place = divmod(number, len(_DASHES))
    *lengths, last_gap = _DASHES[place]
    return *lengths, last_gap + 4 * rounds
