"""A grammar that writes English sentences of an exact length.

Every rule takes a size and returns that many tokens. Tasks can therefore give all their labels
the same lengths, without drawing and discarding sentences until one fits.
"""

from collections.abc import Sequence
from typing import NamedTuple

from . import lexicon
from .lexicon import CLAUSE, NOTHING, Nouns, VerbFrame, Verbs
from .rng import PortableRandom

TENSES = ("PAST", "PRES")
NUMBERS = ("NN", "NNS")
OPPOSITE = {"PAST": "PRES", "PRES": "PAST", "NN": "NNS", "NNS": "NN"}

_ANIMATE = ("person", "animal")

# Mostly a bare or lightly modified noun. Four is rare because it tends to need an intensifier.
_SUBJECT_SIZES = (2, 2, 2, 2, 2, 3, 3, 3, 4, 5, 5, 6, 6, 6, 7, 7, 8)

# Longer clauses can only be filled by nesting modifiers until they are hard to read.
_LONGEST_CLAUSE = 14


class GrammarToken(NamedTuple):
    """A token before capitalisation and the choice between "a" and "an"."""

    text: str
    tag: str = ""
    """A number for nouns, a tense for verbs, "ADV", "PUNCT", or empty for anything else."""
    lemma: str = ""
    """Set for nouns, verbs and adjectives."""
    kind: str = ""
    """Set for nouns."""


_COMMA = GrammarToken(",", "PUNCT")
_PERIOD = GrammarToken(".", "PUNCT")


def spell(words: Sequence[GrammarToken]) -> list[str]:
    """Return the tokens as written: the first capitalised, and "an" before a vowel sound."""
    tokens = [word.text for word in words]
    for index, token in enumerate(tokens):
        if token == "a" and tokens[index + 1].startswith(("a", "e", "i", "o", "u", "honest")):
            tokens[index] = "an"
    tokens[0] = tokens[0].capitalize()
    return tokens


def _fits(frame: VerbFrame, size: int) -> bool:
    """Return whether a predicate of this size can be built on a verb of this frame."""
    if frame.complement == NOTHING:
        return size <= 2 or 4 <= size <= 7
    return size >= (5 if frame.complement == CLAUSE else 3)


class Grammar:
    """Draws sentences with one main clause, whose subject is a noun.

    ``tense_shift`` is the probability that a subordinate verb differs in tense from the main
    verb, and ``number_shift`` that another noun differs in number from the main subject.
    """

    def __init__(
        self,
        rng: PortableRandom,
        *,
        nouns: Nouns = lexicon.NOUNS,
        verbs: Verbs = lexicon.VERBS,
        tense_shift: float = 0.15,
        number_shift: float = 0.5,
    ) -> None:
        self._flip = rng.flip
        self._pick = rng.pick
        self._nouns = nouns
        self._verbs = verbs
        self._tense_shift = tense_shift
        self._number_shift = number_shift
        self._frames: dict[tuple[str | None, int], list[VerbFrame]] = {}
        self._tense = TENSES[0]
        self._number = NUMBERS[0]

    def sentence(
        self, length: int, *, tense: str | None = None, number: str | None = None
    ) -> list[GrammarToken]:
        """Return ``length`` tokens (at least 5) in which no noun, verb or adjective repeats.

        ``tense`` and ``number`` are those of the main clause; by default they are drawn.
        """
        self._tense = tense or self._pick(TENSES)
        self._number = number or self._pick(NUMBERS)
        while True:
            words = self._sentence(length)
            lemmas = [word.lemma for word in words if word.lemma]
            if len(set(lemmas)) == len(lemmas):
                return words

    def _sentence(self, length: int) -> list[GrammarToken]:
        """Return an optional opening, the main clause, an optional adverbial clause and a stop."""
        size = length - 1
        before = self._opening(size)
        size -= len(before)
        after: list[GrammarToken] = []
        if size > _LONGEST_CLAUSE or (size >= 9 and self._flip(0.15)):
            after = self._adverbial_clause(self._pick(range(max(4, size // 3), size // 2 + 1)))
        main = self._clause(size - len(after), self._tense, self._number, pronoun=False)
        return [*before, *main, *after, _PERIOD]

    def _opening(self, available: int) -> list[GrammarToken]:
        """Return what precedes the main subject, often nothing, so that its position varies."""
        if available >= 8 and self._flip(0.25 if available <= _LONGEST_CLAUSE else 0.55):
            return [
                *self._adverbial_clause(self._pick(range(4, min(available // 2, 9) + 1))),
                _COMMA,
            ]
        if available >= 8 and self._flip(0.15):
            return [*self._location(self._pick((3, 3, 4))), _COMMA]
        if available >= 6 and self._flip(0.12):
            return [GrammarToken(self._pick(lexicon.OPENERS), "ADV"), _COMMA]
        return []

    def _adverbial_clause(self, size: int) -> list[GrammarToken]:
        """Return a conjunction and its clause."""
        tense = self._other_tense()
        clause = self._clause(size - 1, tense, self._other_number())
        # "Before she never left" makes no sense: a temporal clause names an event, not a habit.
        habitual = any(word.text in lexicon.HABIT_ADVERBS for word in clause)
        temporal = tense == self._tense and not habitual and self._flip(0.7)
        conjunctions = lexicon.TEMPORAL_CONJUNCTIONS if temporal else lexicon.CONJUNCTIONS
        return [GrammarToken(self._pick(conjunctions)), *clause]

    def _clause(
        self, size: int, tense: str, number: str, *, pronoun: bool = True
    ) -> list[GrammarToken]:
        """Return a subject and its predicate. With `pronoun`, the subject may be a pronoun."""
        if pronoun and self._flip(0.25):
            subject_size = 1
            frames = self._frames_for("person", size - 1)
        else:
            # A transitive predicate needs three tokens; leave them unless the clause is short.
            largest = size - 3 if size > 5 else min(size - 1, 3)
            subject_size = self._pick([n for n in _SUBJECT_SIZES if n <= largest])
            frames = self._frames_for(None, size - subject_size)
        frame = self._pick(frames)
        return [
            *self._noun_phrase(frame.subject, subject_size, number),
            *self._predicate(frame, size - subject_size, tense, number),
        ]

    def _predicate(
        self, frame: VerbFrame, size: int, tense: str, number: str
    ) -> list[GrammarToken]:
        """Return a verb of this frame with its complement, adverb and location, as size allows."""
        words = [self._verb(frame, tense, number)]
        if frame.complement == NOTHING:
            if size == 2 or (size >= 5 and self._flip(0.4)):
                if frame.subject in _ANIMATE and self._flip(0.6):
                    words.append(GrammarToken(self._pick(lexicon.MANNER_ADVERBS), "ADV"))
                else:
                    words.insert(0, GrammarToken(self._pick(lexicon.ADVERBS), "ADV"))
            return words + self._location(size - len(words)) if size > 2 else words

        # With five tokens, the adverb spares the object from needing an intensifier.
        if _fits(frame, size - 1) and self._flip(0.6 if size == 5 else 0.15):
            words.insert(0, GrammarToken(self._pick(lexicon.ADVERBS), "ADV"))
        size -= len(words)
        if frame.complement == CLAUSE:
            clause = self._clause(size - 1, self._other_tense(), self._other_number())
            return [*words, GrammarToken("that"), *clause]
        location: list[GrammarToken] = []
        if size >= 5 and frame.subject in _ANIMATE and frame.complement != "place":
            location = self._location(3) if self._flip(0.3) else []
        size -= len(location)
        return words + self._noun_phrase(frame.complement, size, self._other_number()) + location

    def _noun_phrase(self, kind: str, size: int, number: str) -> list[GrammarToken]:
        """Return a pronoun, or a noun that may have a relative clause or prepositional phrase."""
        if size == 1:
            return [GrammarToken(self._pick(lexicon.PRONOUNS[number]))]
        if size == 4 and self._frames_for(kind, 1) and self._flip(0.5):
            return self._head(kind, 2, number) + self._relative_clause(kind, 2, number)
        if size <= 4:
            return self._head(kind, size, number)
        head = self._head(kind, 3 if size >= 6 and self._flip(0.35) else 2, number)
        size -= len(head)
        if self._flip(0.5):
            return head + self._relative_clause(kind, size, number)
        preposition, other = self._pick(lexicon.ATTACHMENTS[kind])
        return [
            *head,
            GrammarToken(preposition),
            *self._noun_phrase(other, size - 1, self._other_number()),
        ]

    def _head(self, kind: str, size: int, number: str) -> list[GrammarToken]:
        """Return a determiner, then an intensifier and an adjective as size allows, and a noun."""
        owned = kind != "person" and self._flip(0.15)
        words = [
            GrammarToken(self._pick(lexicon.POSSESSIVES if owned else lexicon.DETERMINERS[number]))
        ]
        if size == 4:
            words.append(GrammarToken(self._pick(lexicon.INTENSIFIERS), "ADV"))
        if size >= 3:
            adjective = self._pick(lexicon.ADJECTIVES[kind])
            words.append(GrammarToken(adjective, lemma=adjective))
        noun = self._pick(self._nouns[kind])
        text = noun.singular if number == "NN" else noun.plural
        return [*words, GrammarToken(text, number, noun.singular, kind)]

    def _relative_clause(self, kind: str, size: int, number: str) -> list[GrammarToken]:
        """Return a relative clause whose subject or object is a noun of this kind."""
        tense = self._other_tense()
        as_subject = self._frames_for(kind, size - 1)
        # The noun is the object only of short clauses, as centre embedding soon gets unreadable.
        if as_subject and (size == 2 or size > 5 or self._flip(0.6)):
            predicate = self._predicate(self._pick(as_subject), size - 1, tense, number)
            return [GrammarToken("who" if kind == "person" else "that"), *predicate]

        location = self._location(size - 4) if size >= 7 else []
        size -= len(location)
        frame = self._pick(
            [
                frame
                for frame in self._verbs
                if frame.complement == kind and (size > 3 or frame.subject == "person")
            ]
        )
        subject_number = self._other_number()
        if size == 3:
            subject = self._noun_phrase("person", 1, subject_number)
        else:
            subject = self._head(frame.subject, size - 2, subject_number)
        return [GrammarToken("that"), *subject, self._verb(frame, tense, subject_number), *location]

    def _location(self, size: int) -> list[GrammarToken]:
        preposition = GrammarToken(self._pick(lexicon.LOCATIVES))
        return [preposition, *self._noun_phrase("place", size - 1, self._other_number())]

    def _verb(self, frame: VerbFrame, tense: str, number: str) -> GrammarToken:
        verb = self._pick(self._verbs[frame])
        present = verb.third_person if number == "NN" else verb.base
        return GrammarToken(verb.past if tense == "PAST" else present, tense, verb.base)

    def _frames_for(self, subject: str | None, size: int) -> list[VerbFrame]:
        """Return the frames that fill a predicate, once per verb, for one subject kind or any."""
        if (subject, size) not in self._frames:
            self._frames[subject, size] = [
                frame
                for frame, verbs in self._verbs.items()
                if subject in (None, frame.subject) and _fits(frame, size)
                for _ in verbs
            ]
        return self._frames[subject, size]

    def _other_tense(self) -> str:
        """Draw the tense of a verb other than the main one."""
        return OPPOSITE[self._tense] if self._flip(self._tense_shift) else self._tense

    def _other_number(self) -> str:
        """Draw the number of a noun other than the main subject."""
        return OPPOSITE[self._number] if self._flip(self._number_shift) else self._number
