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
from layerprobe.core.textfile import text_of
from layerprobe.datasets.user.columns import is_long_text
from layerprobe.datasets.user.table_files import short_lines

_HEADER = re.compile(r"(words?|tokens?|form)\s.*\b(tags?|labels?|ner|u?pos)", re.IGNORECASE)


class TaggedWord(NamedTuple):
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


class TaggedSentence(NamedTuple):
    """One block of lines."""

    path: Path
    words: list[TaggedWord]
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
                    "one tree. Trees need CoNLL-U with its HEAD column filled in."
                )
            depths.append(depth)
        return depths


def read_conll(path: Path, options: Mapping[str, str] | None = None) -> list[TaggedSentence]:
    """A file's sentences, without empty nodes. The first word's line tells the format."""
    lines, options = _lines(path), options or {}
    first = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    if "labels" in options:
        found = _with_parallel_labels(lines, path, options["labels"])
    elif path.suffix.lower() == ".conllu" or re.match(r"1(-[0-9]+)?(\t[^\t]*){9}", first):
        if {"word", "tag"} & set(options):
            raise LayerprobeError(f"{path} is CoNLL-U, so choose with @target=, not by column.")
        found = [_universal(block, path) for block in _blocks(lines)]
    else:
        found = list(_tagged(lines, path, options))
    if not (sentences := [each for each in found if each.words]):
        raise LayerprobeError(f"{path} has no sentence. Put one word on each line.")
    _check_forms(sentences, path)
    return sentences


def _lines(path: Path) -> list[str]:
    return short_lines(text_of(read_unpacked(path), path), path)


def _check_forms(sentences: Sequence[TaggedSentence], path: Path) -> None:
    """Refuse a file whose words were removed, and warn of one whose words are whole texts."""
    blank = [each for each in sentences if all(word.form == "_" for word in each.words)]
    if len(blank) == len(sentences):
        raise LayerprobeError(
            f"Every word of {path} is '_', so there is no text to encode. Some treebanks are "
            "published so for their licence. Restore the words as its README says."
        )
    if blank := [each for each in blank if len(each.words) > 1]:
        warn(
            f"In {len(blank):,} sentence(s) every word is '_', so the encoder sees no text. "
            f"First: {path}, line {blank[0].words[0].line}."
        )
    if is_long_text(word.form for each in sentences[:20] for word in each.words[:50]):
        warn(
            f"The words of {path} look like whole texts. If it is a table of texts and labels, "
            "write FILE@format=records."
        )


def _with_parallel_labels(lines: Sequence[str], path: Path, name: str) -> list[TaggedSentence]:
    """A sentence on each line, and its tags on the same line of the file `name`.

    That file is looked for beside `path`, and then from the working folder.
    """
    beside = path.parent / Path(name).expanduser()
    labels = beside if beside.exists() else Path(name)
    sentences = []
    for number, pair in enumerate(zip_longest(lines, _lines(labels), fillvalue=""), 1):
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
    block: list[tuple[int, str]] = []
    for number, line in enumerate([*lines, ""], 1):
        if line.strip():
            block.append((number, line.strip(" \t")))
        elif block:
            yield block
            block = []


def _universal(block: list[tuple[int, str]], path: Path) -> TaggedSentence:
    words: list[TaggedWord] = []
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
                    TaggedWord(number, fields[1], fields[3], fields[4], fields[5], head, fields[7])
                )
                tokens += [fields[1]] * (len(words) > covered)
        if problem:
            raise LayerprobeError(f"{path}, line {number} is not CoNLL-U: {problem}. Mend it.")
    return TaggedSentence(path, words, tokens)


def _fields(line: str) -> list[str]:
    return [each.strip() for each in line.strip().split("\t")] if "\t" in line else line.split()


def _tagged(
    lines: Sequence[str], path: Path, options: Mapping[str, str]
) -> Iterator[TaggedSentence]:
    counts = Counter(len(_fields(line)) for line in lines if line.strip() and line[0] != "#")
    width = max([2, *(count for count, _ in counts.most_common(1))])
    word, tag = options.get("word", "1"), options.get("tag", str(width))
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
        forms = [each.form for each in words]
        counting = len(forms) > 2 and forms in (
            [str(i + k) for i in range(len(forms))] for k in (0, 1)
        )
        if counting and width > 2 and "word" not in options:
            raise LayerprobeError(
                f"{path}, line {words[0].line}: the first column counts the words. Name the "
                f"columns of word and tag, from 1: {path.name}@word=2@tag=3."
            )
        yield TaggedSentence(path, words, forms)
