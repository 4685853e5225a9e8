"""CoNLL-U treebanks, and CoNLL files with a word and a tag on each line."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from layerprobe.core.errors import LayerprobeError
from layerprobe.datasets.own.tables import short_lines

_SPLIT_NAMES = {
    "train": "train",
    "dev": "dev|development|val|valid|validation|testa",
    "test": "test|testb",
}
_SUFFIXES = (
    ".conllu",
    ".conll",
    ".iob",
    ".iob2",
    ".bio",
    ".txt",
    ".tsv",
    ".train",
    ".testa",
    ".testb",
)


class Word(NamedTuple):
    """A syntactic word. In a file of tags, `tag` is all that is known of it."""

    line: int
    form: str
    tag: str
    """The universal part of speech, or the file's last column."""
    xpos: str = "_"
    features: str = "_"
    head: int = -1
    """Counted from 1; 0 is the root, and -1 is not given."""
    relation: str = "_"

    def feature(self, name: str) -> str:
        """A morphological feature's value, or '_'."""
        pairs = (each.partition("=") for each in self.features.split("|"))
        return next((value for key, _, value in pairs if key.lower() == name.lower()), "_")


class Sentence(NamedTuple):
    """One block of lines."""

    path: Path
    words: list[Word]
    tokens: list[str]
    """As written: a multi-word token stands for its words."""

    def depths(self) -> list[int]:
        """Each word's distance from the root. The heads must form one tree."""
        heads, depths = [word.head for word in self.words], []
        for head in heads:
            depth = 0
            while 0 < head <= len(heads) and depth <= len(heads):
                head, depth = heads[head - 1], depth + 1
            if head or heads.count(0) != 1:
                raise LayerprobeError(
                    f"{self.path}, line {self.words[0].line}: this sentence's heads do not form "
                    "one tree. Mend its HEAD column, or remove it."
                )
            depths.append(depth)
        return depths


def files_by_split(path: Path) -> dict[str, list[Path]]:
    """A file is 'all'. In a folder, each file's name tells its split."""
    if not path.is_dir():
        return {"all": [path]}
    files = sorted(
        each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES and each.name[0] != "."
    )
    # A treebank's folder has each split as plain text too.
    files = [each for each in files if each.suffix.lower() == ".conllu"] or files
    found = {
        split: matching
        for split, names in _SPLIT_NAMES.items()
        if (
            matching := [
                f for f in files if re.search(rf"(^|[^a-z])({names})([^a-z]|$)", f.name.lower())
            ]
        )
    }
    listed = [each for paths in found.values() for each in paths]
    if not found or len(set(listed)) < len(listed):
        raise LayerprobeError(
            f"{path} must hold task files (.toml), or CoNLL files that each have one of train, dev "
            "and test in their name. Rename them, or name a single file."
        )
    return found


def read_conll(path: Path) -> list[Sentence]:
    """Empty nodes are left out. The first word's line tells the format."""
    lines = short_lines(path)
    first = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    universal = path.suffix.lower() == ".conllu" or bool(
        re.match(r"1(-[0-9]+)?(\t[^\t]*){9}", first)
    )
    read = _universal if universal else _tagged
    sentences = [each for block in _blocks(lines) if (each := read(block, path)).words]
    if not sentences:
        raise LayerprobeError(f"{path} has no sentence. Put one word on each line.")
    return sentences


def _blocks(lines: Sequence[str]) -> Iterator[list[tuple[int, str]]]:
    block: list[tuple[int, str]] = []
    for number, line in enumerate([*lines, ""], 1):
        if line.strip():
            block.append((number, line.strip(" \t")))
        elif block:
            yield block
            block = []


def _universal(block: list[tuple[int, str]], path: Path) -> Sentence:
    words: list[Word] = []
    tokens, covered = [], 0
    for number, line in block:
        if line.startswith("#"):
            continue
        fields = [each.strip() for each in line.split("\t")]
        place = re.fullmatch(r"([0-9]{1,9})(?:([-.])([0-9]{1,9}))?", fields[0])
        problem = ""
        if len(fields) != 10 or not place or not fields[1]:
            problem = "expected ten tab-separated fields, with a number and then the word"
        elif place[2] == "-":
            tokens.append(fields[1])
            covered = int(place[3])
        elif not place[2]:
            if int(place[1]) != len(words) + 1:
                problem = f"expected word {len(words) + 1}; a blank line must end each sentence"
            elif not re.fullmatch("[0-9]{1,9}|_", fields[6]):
                problem = f"the head '{fields[6][:20]}' is not a number"
            else:
                head = -1 if fields[6] == "_" else int(fields[6])
                words.append(
                    Word(number, fields[1], fields[3], fields[4], fields[5], head, fields[7])
                )
                tokens += [fields[1]] * (len(words) > covered)
        if problem:
            raise LayerprobeError(f"{path}, line {number} is not CoNLL-U: {problem}. Mend it.")
    return Sentence(path, words, tokens)


def _tagged(block: list[tuple[int, str]], path: Path) -> Sentence:
    words: list[Word] = []
    for number, line in block:
        fields = [each.strip() for each in line.split("\t")] if "\t" in line else line.split()
        # '#' is a word as well, so only these forms count as comments.
        comment = not words and re.match(r"# *[\w.]+ *= ", line) and "\t" not in line
        if comment or fields[0] == "-DOCSTART-":
            continue
        if len(fields) < 2 or not fields[0]:
            raise LayerprobeError(
                f"{path}, line {number}: expected a word and then its tag, found {line!r:.40}. "
                "Mend that line."
            )
        words.append(Word(number, fields[0], fields[-1]))
    return Sentence(path, words, [word.form for word in words])
