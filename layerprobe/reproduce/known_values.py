"""Lists the widths and values that the official weights of each encoder are known to give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.evaluation.similarity import cosine


@dataclass(frozen=True)
class KnownValues:
    """Some published numbers that `measure` computes from the vectors of a few sentences."""

    what: str
    sentences: Sequence[str]
    measure: Callable[[NDArray[Any]], Sequence[float]]
    expected: Mapping[str, Sequence[float]]
    """The numbers for each version of the encoder, or under '' if it has only one."""
    layer: str = "output"
    options: Mapping[str, str] = field(default_factory=dict)
    """The encoder options under which the numbers hold."""
    doubtful: Sequence[str] = ()
    """Versions whose numbers are not well attested, so that a miss proves nothing."""


def _first_three_values(vectors: NDArray[Any]) -> list[float]:
    return list(vectors[0, :3])


WIDTHS = {
    **dict.fromkeys(["elmo", "elmo-5.5b"], 1024),
    "elmo-medium": 512,
    "elmo-small": 256,
    **dict.fromkeys(["glove", "fasttext", "word2vec"], 300),
    "pmean": 3600,
    "skipthought": 4800,
    **dict.fromkeys(["infersent", "infersent2"], 4096),
    **dict.fromkeys(["use-dan", "use-transformer"], 512),
}
"""The width of each official model's last layer, under the default options."""

_FOX = "The quick brown fox jumps over the lazy dog."
KNOWN = {
    "glove": KnownValues(
        "the start of the vector of 'the'",
        ["the"],
        _first_three_values,
        {"": (0.27204, -0.06203, -0.1884)},
        layer="0",
        doubtful=[""],
    ),
    "skipthought": KnownValues(
        "the cosine in nlg-eval's test",
        ["this is a good test", "this is a test", "this is also a test"],
        lambda vectors: [max(cosine(vectors[0], other) for other in vectors[1:])],
        {"": (0.8375251,)},
    ),
    "infersent": KnownValues(
        "the norm and the cosine in the authors' notebook",
        ["the cat eats.", "the cat drinks."],
        lambda vectors: [float(np.linalg.norm(vectors[0])), cosine(*vectors)],
        {"": (3.53491, 0.816524)},
        options={"vocabulary_size": "100001"},  # their K = 100000 takes one word more
    ),
    "use-dan": KnownValues(
        "the start of the model card's vector",
        [_FOX],
        _first_three_values,
        {
            **dict.fromkeys("12", (-0.016987, -0.008950, -0.007063)),
            "4": (-0.031330, -0.063386, -0.016075),
        },
    ),
    "use-transformer": KnownValues(
        "the start of the model card's vector",
        [_FOX],
        _first_three_values,
        {
            **dict.fromkeys("123", (0.038712, -0.001891, -0.005335)),
            "5": (0.013051, 0.022351, -0.032633),
        },
        doubtful="123",  # the three cards print the same values, although 3 was retrained
    ),
}
