"""Generates seeded data in SentEval's file formats and sizes, with labels that can be learned.

The words are made up. Their frequencies follow Zipf's law, and texts are about as long as the real
ones. Each writer takes a data folder, and the number of examples in each of the three splits.
"""

import pickle
import struct
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerprobe.datasets.catalogue import catalogue
from layerprobe.datasets.examples import CAPTIONS_PER_IMAGE

IMAGE_WIDTH = 2048
_SPLITS = ("train", "dev", "test")
_SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvwz" for vowel in "aeiou"]
_CUES = 30  # words that mark each class
_OBJECTS, _OBJECTS_PER_IMAGE = 400, 4


def _words(rng: np.random.Generator, count: int, vocabulary: int, longest: int) -> NDArray[Any]:
    """Return (count, longest) word numbers under Zipf's law."""
    shares = 1 / (np.arange(vocabulary) + 2.7) ** 1.1
    return rng.choice(vocabulary, (count, longest), p=shares / shares.sum())


def _lengths(rng: np.random.Generator, count: int, mean: float, least: int, most: int) -> list[int]:
    """Return `count` lengths from a log-normal distribution with about this mean."""
    return rng.lognormal(np.log(mean) - 0.06, 0.35, count).round().clip(least, most).astype(int)


def _texts(words: NDArray[Any], lengths: Sequence[int]) -> list[str]:
    """Spell out the first `lengths[i]` words of each row i. Common words are short."""
    spellings = ("".join(word) for size in (1, 2, 3) for word in product(_SYLLABLES, repeat=size))
    vocabulary = np.array(list(islice(spellings, int(words.max()) + 1)), object)
    return [" ".join(row[:length]) for row, length in zip(vocabulary[words], lengths, strict=True)]


def _add_cues(rng: np.random.Generator, words: NDArray[Any], labels: NDArray[Any]) -> None:
    """Make the second word of four rows in five one that marks the row's class."""
    cues = 500 + _CUES * labels + rng.integers(_CUES, size=len(labels))
    words[:, 1] = np.where(rng.random(len(labels)) < 0.8, cues, words[:, 1])


def _write_lines(path: Path, lines: Sequence[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", "utf-8")


def write_tense(root: Path, sizes: Sequence[int]) -> None:
    """Write the probing task Tense: sentences of 5 to 28 words, in two classes."""
    rng, count = np.random.default_rng(0), sum(sizes)
    labels, words = rng.integers(2, size=count), _words(rng, count, 50_000, 27)
    _add_cues(rng, words, labels)
    texts = _texts(words, _lengths(rng, count, 12, 4, 27))
    rows = zip(np.repeat(["tr", "va", "te"], sizes), labels, texts, strict=True)
    lines = [f"{split}\t{('PAST', 'PRES')[label]}\t{text} ." for split, label, text in rows]
    _write_lines(root / catalogue()["Tense"].files["all"], lines)


def write_snli(root: Path, sizes: Sequence[int]) -> None:
    """Write SNLI: premises of about 14 words, each with 3 or 15 hypotheses of about 8.

    An entailed hypothesis takes most words from its premise, and a contradicting one fewest.
    """
    rng, task = np.random.default_rng(1), catalogue()["SNLI"]
    for split, count in zip(_SPLITS, sizes, strict=True):
        repeats = rng.choice([3, 15], count, p=[0.946, 0.054])
        premise_of = np.repeat(np.arange(count), repeats)[:count]
        premise_count = premise_of[-1] + 1
        premise_words = _words(rng, premise_count, 37_000, 60)
        premises = _texts(premise_words, _lengths(rng, premise_count, 13, 2, 60))
        labels, words = rng.integers(3, size=count), _words(rng, count, 37_000, 24)
        copied = rng.random(words.shape) < np.array([0.6, 0.4, 0.2])[labels, None]
        words = np.where(copied, premise_words[premise_of, :24], words)
        _add_cues(rng, words, labels)
        hypotheses = _texts(words, _lengths(rng, count, 7.3, 2, 24))
        for kind, lines in {
            "s1": [f"{premises[premise]} ." for premise in premise_of],
            "s2": [f"{hypothesis} ." for hypothesis in hypotheses],
            "labels": [task.classes[label] for label in labels],
        }.items():
            _write_lines(root / task.files[f"{split}.{kind}"], lines)


class Python2Pickler(pickle._Pickler):
    """Writes bytes as Python 2 wrote its strings, and so the arrays in SentEval's COCO files."""

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        """Write one object."""
        pickler: Any = super()
        if isinstance(obj, bytes):
            write = vars(self)["write"]
            write(pickle.BINSTRING + struct.pack("<i", len(obj)))
            write(obj)
        else:
            pickler.save(obj, save_persistent_id)


def write_coco(root: Path, sizes: Sequence[int], width: int = IMAGE_WIDTH) -> None:
    """Write COCO: for each image, `width` features of 0 or more, and five captions.

    An image shows four of 400 objects. Its features are a noisy sum of theirs, and each of its
    captions, of about 11 words, names three of them on average.
    """
    rng, task = np.random.default_rng(2), catalogue()["ImageCaptionRetrieval"]
    of_object = rng.standard_normal((_OBJECTS, width), np.float32) / 2
    shares = 1 / (np.arange(_OBJECTS) + 5)
    for split, count in zip(_SPLITS, sizes, strict=True):
        objects = rng.choice(_OBJECTS, (count, _OBJECTS_PER_IMAGE), p=shares / shares.sum())
        features = rng.standard_normal((count, width), np.float32)
        for start in range(0, count, 1024):
            features[start : start + 1024] += of_object[objects[start : start + 1024]].sum(1)
        np.maximum(features, 0, out=features)

        names = 200 + objects.repeat(CAPTIONS_PER_IMAGE, 0)
        words = _words(rng, len(names), 27_000, 24)
        places = words[:, :_OBJECTS_PER_IMAGE]
        places[:] = np.where(rng.random(names.shape) < 0.7, names, places)
        captions = _texts(words, _lengths(rng, len(words), 10.5, 7, 24))
        ids = np.arange(len(captions)).reshape(count, CAPTIONS_PER_IMAGE).tolist()
        record = {
            "features": features,
            "image_to_caption_ids": dict(enumerate(ids)),
            "captions": {i: {"cleaned_caption": text} for i, text in enumerate(captions)},
        }
        path = root / task.files[split]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            Python2Pickler(file, protocol=2).dump(record)
