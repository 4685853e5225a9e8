"""Provides the helpers that scripts take from `senteval.utils`."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerprobe.probes.autograd import parse_optimizer

__all__ = ["cosine", "create_dictionary", "dotdict", "get_optimizer"]

_MARKERS = ("<s>", "</s>", "<p>")


class dotdict(dict[str, Any]):
    """A dict whose keys are also attributes. An absent attribute reads as None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # pickle and copy look for these
            raise AttributeError(name)
        return self.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]


def create_dictionary(sentences: Iterable[Iterable[str]]) -> tuple[list[str], dict[str, int]]:
    """Number the words of tokenised sentences. Returns the words in order, and each one's number.

    `<s>`, `</s>` and `<p>` come first, then the words from the most frequent down. Words of equal
    frequency keep the order in which they first occur.
    """
    counts = Counter(word for sentence in sentences for word in sentence)
    words = [*_MARKERS, *(word for word, _ in counts.most_common() if word not in _MARKERS)]
    return words, {word: number for number, word in enumerate(words)}


def cosine(u: ArrayLike, v: ArrayLike) -> Any:
    """Return the cosine of two vectors, in their dtype. As in SentEval, a zero vector gives NaN."""
    u, v = np.asarray(u), np.asarray(v)
    lengths = np.linalg.norm(u) * np.linalg.norm(v)
    return np.dot(u, v) / lengths


def get_optimizer(s: str) -> tuple[Any, dict[str, float]]:
    """Return the torch optimiser class and the arguments that a string like 'sgd,lr=0.1' names."""
    return parse_optimizer(s)
