"""Reading tagged words: CoNLL-U, a word and its tag on each line, or a parallel file of tags."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from layerprobe.core.compressed import read_unpacked
from layerprobe.core.errors import LayerprobeError, check_choice
from layerprobe.core.messages import warn
from layerprobe.core.textfile import decode_text
from layerprobe.datasets.user.columns import is_long_text
from layerprobe.datasets.user.table_files import checked_lines

_HEADER = re.compile(r"(words?|tokens?|form)\s.*\b(tags?|labels?|ner|u?pos)", re.IGNORECASE)
_WORD_ID = re.compile(r"(?P<first>[0-9]{1,9})(?:(?P<separator>[-.])(?P<last>[0-9]{1,9}))?")


class TaggedWord(NamedTuple):
    """A syntactic word with its annotations. In a file of tags, `tag` is the only one."""

    line: int
    form: str
    tag: str
    """The universal part of speech, or the file's last column."""
    xpos: str = "_"
    features: str = "_"
    head: int = -1
    """The number of its head word, from 1. 0 is the root, and -1 means that none is given."""
    relation: str = "_"

    def feature(self, name: str) -> str:
        """Return a morphological feature's value, or '_' if the word lacks it."""
        pairs = (feature.partition("=") for feature in self.features.split("|"))
        return next((value for key, _, value in pairs if key.lower() == name.lower()), "_")


class TaggedSentence(NamedTuple):
    """A sentence of tagged words, with the file that it came from."""

    path: Path
    words: list[TaggedWord]
    tokens: list[str]
    """The tokens as written, where a multi-word token stands for its words."""

    def depths(self) -> list[int]:
        """Return each word's distance from the root, or raise unless the heads form one tree."""
        heads = [word.head for word in self.words]
        depths = []
        for head in heads:
            depth = 0
            while 0 < head <= len(heads) and depth <= len(heads):
                head = heads[head - 1]
                depth = depth + 1
            if head or heads.count(0) != 1:
                raise LayerprobeError(
                    f"{self.path}, line {self.words[0].line}: this sentence's heads do not form "
                    "one tree. Trees need CoNLL-U with its HEAD column filled in."
                )
            depths.append(depth)
        return depths


def read_conll(path: Path, options: Mapping[str, str] | None = None) -> list[TaggedSentence]:
    """Read a file's sentences, without empty nodes. The first word's line tells the format."""
    lines = _read_lines(path)
    options = options or {}
    first = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    if "labels" in options:
        found = _parse_with_label_file(lines, path, options["labels"])
    elif path.suffix.lower() == ".conllu" or re.match(r"1(-[0-9]+)?(\t[^\t]*){9}", first):
        if {"word", "tag"} & set(options):
            raise LayerprobeError(f"{path} is CoNLL-U, so choose with @target=, not by column.")
        found = [_parse_conllu(block, path) for block in _blocks(lines)]
    else:
        found = list(_parse_tag_columns(lines, path, options))
    if not (sentences := [sentence for sentence in found if sentence.words]):
        raise LayerprobeError(f"{path} has no sentence. Put one word on each line.")
    _check_forms(sentences, path)
    return sentences


def _read_lines(path: Path) -> list[str]:
    return checked_lines(decode_text(read_unpacked(path), path), path)


def _check_forms(sentences: Sequence[TaggedSentence], path: Path) -> None:
    """Refuse a file whose words were removed, and warn of one whose words are whole texts."""
    blank = [sentence for sentence in sentences if all(word.form == "_" for word in sentence.words)]
    if len(blank) == len(sentences):
        raise LayerprobeError(
            f"Every word of {path} is '_', so there is no text to encode. Some treebanks are "
            "published so for their licence. Restore the words as its README says."
        )
    if blank := [sentence for sentence in blank if len(sentence.words) > 1]:
        warn(
            f"In {len(blank):,} sentence(s) every word is '_', so the encoder sees no text. "
            f"First: {path}, line {blank[0].words[0].line}."
        )
    if is_long_text(word.form for sentence in sentences[:20] for word in sentence.words[:50]):
        warn(
            f"The words of {path} look like whole texts. If it is a table of texts and labels, "
            "write FILE@format=records."
        )


def _parse_with_label_file(lines: Sequence[str], path: Path, name: str) -> list[TaggedSentence]:
    """Parse a sentence from each line, with its tags on the same line of the file `name`.

    That file is looked for beside `path`, and then from the working folder.
    """
    beside = path.parent / Path(name).expanduser()
    labels = beside if beside.exists() else Path(name)
    sentences = []
    for number, pair in enumerate(zip_longest(lines, _read_lines(labels), fillvalue=""), 1):
        # Only ASCII whitespace separates, since a word may hold a no-break space.
        forms, tags = (re.findall(r"\S+", line, re.ASCII) for line in pair)
        if len(forms) != len(tags):
            raise LayerprobeError(
                f"Line {number}: {path} has {len(forms)} word(s), but {labels} has {len(tags)} "
                "label(s). Give each word one label, on the same line."
            )
        words = [TaggedWord(number, form, tag) for form, tag in zip(forms, tags, strict=True)]
        sentences.append(TaggedSentence(path, words, forms))
    return sentences


def _blocks(lines: Sequence[str]) -> Iterator[list[tuple[int, str]]]:
    """Yield each run of lines between blank ones, as (line number, line) pairs."""
    block: list[tuple[int, str]] = []
    for number, line in enumerate([*lines, ""], 1):
        if line.strip():
            block.append((number, line.strip(" \t")))
        elif block:
            yield block
            block = []


def _parse_conllu(block: list[tuple[int, str]], path: Path) -> TaggedSentence:
    """Parse one sentence of CoNLL-U from its numbered lines."""
    words: list[TaggedWord] = []
    tokens = []
    multiword_end = 0  # the last word that a multi-word token stands for

    def malformed(number: int, problem: str) -> LayerprobeError:
        return LayerprobeError(f"{path}, line {number} is not CoNLL-U: {problem}. Mend it.")

    for number, line in block:
        if line.startswith("#"):
            continue
        fields = [field.strip() for field in line.split("\t")]
        word_id = _WORD_ID.fullmatch(fields[0])
        if len(fields) != 10 or not word_id or not fields[1]:
            raise malformed(
                number, "expected ten tab-separated fields, with a number and then the word"
            )
        _, form, _, tag, xpos, features, head, relation, _, _ = fields
        if word_id["separator"] == ".":  # an empty node
            continue
        if word_id["separator"] == "-":
            tokens.append(form)
            multiword_end = int(word_id["last"])
            continue
        if int(word_id["first"]) != len(words) + 1:
            raise malformed(
                number, f"expected word {len(words) + 1}; a blank line must end each sentence"
            )
        if not re.fullmatch("[0-9]{1,9}|_", head):
            raise malformed(number, f"the head '{head[:20]}' is not a number")
        head_number = -1 if head == "_" else int(head)
        words.append(TaggedWord(number, form, tag, xpos, features, head_number, relation))
        if len(words) > multiword_end:
            tokens.append(form)
    return TaggedSentence(path, words, tokens)


def _fields(line: str) -> list[str]:
    """Split a line at tabs or, if it has none, at any whitespace."""
    if "\t" in line:
        return [field.strip() for field in line.strip().split("\t")]
    return line.split()


def _parse_tag_columns(
    lines: Sequence[str], path: Path, options: Mapping[str, str]
) -> Iterator[TaggedSentence]:
    """Parse a file with a word and its tag on each line, and a blank line after each sentence."""
    counts = Counter(len(_fields(line)) for line in lines if line.strip() and line[0] != "#")
    width = max([2, *(count for count, _ in counts.most_common(1))])
    word = options.get("word", "1")
    tag = options.get("tag", str(width))
    for column in (word, tag):
        check_choice("column", column, map(str, range(1, width + 1)))
    for block in _blocks(lines):
        words: list[TaggedWord] = []
        for number, line in block:
            fields = _fields(line)
            # '#' can be a word too, so a comment must also look unlike the other lines.
            comment = not words and line[0] == "#" and (len(fields) != width or "=" in line)
            if comment or fields[0] == "-DOCSTART-" or (number == 1 and _HEADER.fullmatch(line)):
                continue
            if len(fields) != width or not (fields[int(word) - 1] and fields[int(tag) - 1]):
                raise LayerprobeError(
                    f"{path}, line {number}: expected {width} fields with a word and its tag, "
                    f"found {line!r:.40}. Mend that line."
                )
            words.append(TaggedWord(number, fields[int(word) - 1], fields[int(tag) - 1]))
        forms = [tagged.form for tagged in words]
        if _are_positions(forms) and width > 2 and "word" not in options:
            raise LayerprobeError(
                f"{path}, line {words[0].line}: the first column counts the words. Name the "
                f"columns of word and tag, from 1: {path.name}@word=2@tag=3."
            )
        yield TaggedSentence(path, words, forms)


def _are_positions(forms: list[str]) -> bool:
    """Return whether three or more supposed words only count up from 0 or from 1."""
    numbers = [str(number) for number in range(len(forms) + 1)]
    return len(forms) > 2 and forms in (numbers[:-1], numbers[1:])
