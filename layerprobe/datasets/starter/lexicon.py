"""The words of the starter grammar, grouped by what they combine with.

No form belongs to two entries, so a word's class, number and tense can be read off its spelling.
That rules out nouns such as "sheep" and "cook", and verbs such as "put" and "read".
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Noun(NamedTuple):
    """The two forms of a count noun."""

    singular: str
    plural: str


class Verb(NamedTuple):
    """The three finite forms of a verb."""

    base: str
    third_person: str
    past: str


class VerbFrame(NamedTuple):
    """The kinds of subject and complement that a verb takes."""

    subject: str
    """A kind of noun."""
    complement: str
    """A kind of noun, ``NOTHING`` or ``CLAUSE``."""


NOTHING = "nothing"
CLAUSE = "clause"

Nouns = Mapping[str, Sequence[Noun]]
Verbs = Mapping[VerbFrame, Sequence[Verb]]


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _ends_in_consonant_y(word: str) -> bool:
    return word[-1] == "y" and word[-2] not in "aeiou"


def _add_s(word: str) -> str:
    if _ends_in_consonant_y(word):
        return word[:-1] + "ies"
    return word + ("es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s")


def _add_ed(word: str) -> str:
    if _ends_in_consonant_y(word):
        return word[:-1] + "ied"
    return word + ("d" if word.endswith("e") else "ed")


def _nouns(text: str) -> tuple[Noun, ...]:
    """Inflect a list of ``singular`` or ``singular/plural`` entries."""
    entries = (entry.partition("/") for entry in text.split())
    return tuple(Noun(singular, plural or _add_s(singular)) for singular, _, plural in entries)


def _verbs(text: str) -> tuple[Verb, ...]:
    """Inflect a list of ``base`` or ``base/past`` entries."""
    entries = (entry.partition("/") for entry in text.split())
    return tuple(Verb(base, _add_s(base), past or _add_ed(base)) for base, _, past in entries)


NOUNS: Nouns = {
    "person": _nouns("""
        farmer teacher doctor sailor lawyer student child/children baker soldier tourist
        artist nurse pilot woman/women driver singer writer merchant neighbor man/men
        engineer dancer waiter priest clerk girl boy captain officer stranger
        scientist musician poet tailor butcher gardener hunter actor editor banker
        professor manager customer passenger cousin uncle aunt friend guest visitor
        mechanic plumber dentist architect reporter detective servant shepherd miner chef
        librarian carpenter painter athlete senator colleague assistant inspector widow nephew
    """),
    "animal": _nouns("""
        dog cat horse goat rabbit fox wolf/wolves monkey donkey pig
        cow mouse/mice goose/geese puppy kitten lamb pony squirrel tiger lion
        camel elephant rat owl parrot otter mule raccoon swan leopard
    """),
    "thing": _nouns("""
        box basket lamp bottle knife/knives bucket blanket mirror umbrella candle
        ladder hammer chair coat clock vase kettle suitcase camera bowl
        key rope helmet pillow wallet bag jar lantern shovel coin
        necklace barrel tray stool jacket violin telescope bracelet plate cup
    """),
    "food": _nouns("""
        apple carrot cake biscuit egg sandwich onion pear sausage peach
        pie banana potato/potatoes melon pancake mushroom cabbage muffin plum tomato/tomatoes
    """),
    "text": _nouns("""
        letter story poem article novel essay message song speech book
        chapter rumor legend pamphlet lecture joke tale headline memo biography
    """),
    "vehicle": _nouns("""
        truck bus wagon car van taxi tractor carriage cart ambulance
        jeep tram motorcycle limousine scooter bulldozer trailer sedan caravan bicycle
    """),
    "place": _nouns("""
        village garden barn library market church school hotel museum factory
        castle forest valley town station hospital cottage orchard theater warehouse
        courtyard palace bakery meadow tavern temple harbor city restaurant cabin
        alley tunnel chapel vineyard garage mansion cafe prison tower inn
    """),
}

VERBS: Verbs = {
    VerbFrame("person", NOTHING): _verbs("""
        wait laugh smile sing/sang complain hesitate work arrive pray shout
        dance sigh whistle kneel/knelt nod/nodded yawn listen weep/wept speak/spoke frown
    """),
    VerbFrame("person", "person"): _verbs("""
        help thank meet/met greet trust invite blame praise call teach/taught
        warn hire admire ignore interrupt forgive/forgave pay/paid tease question encourage
    """),
    VerbFrame("person", "animal"): _verbs("""
        feed/fed rescue train adopt catch/caught stroke tame groom photograph release
    """),
    VerbFrame("person", "thing"): _verbs("""
        carry buy/bought sell/sold borrow clean drop/dropped lift hide/hid find/found lose/lost
        bring/brought keep/kept hold/held take/took examine wrap/wrapped need use grab/grabbed own
    """),
    VerbFrame("person", "food"): _verbs("""
        eat/ate taste slice serve order prepare share chop/chopped weigh enjoy
    """),
    VerbFrame("person", "text"): _verbs("""
        write/wrote translate publish copy quote discuss revise study memorize criticize
    """),
    VerbFrame("person", "vehicle"): _verbs("""
        drive/drove repair rent wash steer park load steal/stole inspect push
    """),
    VerbFrame("person", "place"): _verbs("""
        visit explore leave/left enter describe avoid search sketch tour love
    """),
    VerbFrame("person", CLAUSE): _verbs("""
        say/said think/thought believe know/knew claim hope insist suspect admit/admitted explain
        notice remember realize hear/heard assume doubt argue deny forget/forgot announce
    """),
    VerbFrame("animal", NOTHING): _verbs("""
        sleep/slept run/ran play jump rest wander escape tremble drink/drank sit/sat
    """),
    VerbFrame("animal", "person"): _verbs("""
        follow bite/bit frighten chase watch scratch attack startle obey see/saw
    """),
    VerbFrame("animal", "food"): _verbs("""
        sniff chew swallow nibble lick devour snatch gobble smell want
    """),
    VerbFrame("thing", NOTHING): _verbs("""
        fall/fell break/broke vanish disappear shine/shone slip/slipped burn gleam move appear
    """),
    VerbFrame("text", "person"): _verbs("""
        amuse surprise confuse annoy inspire offend impress shock mention worry
    """),
    VerbFrame("vehicle", NOTHING): _verbs("""
        stop/stopped crash stall skid/skidded turn swerve rattle accelerate depart creak
    """),
    VerbFrame("vehicle", "place"): _verbs("""
        reach pass approach circle block bypass
    """),
}

# All gradable, because any of them may follow an intensifier.
ADJECTIVES: Mapping[str, Sequence[str]] = {
    "person": _words("""
        young old tall tired clever polite nervous cheerful angry famous
        shy patient proud curious anxious friendly wealthy serious busy honest
    """),
    "animal": _words("hungry small wild lazy timid gentle noisy young old thin playful fierce"),
    "thing": _words("heavy small old new dusty cheap expensive large dirty elegant plain ugly"),
    "food": _words("fresh small large warm cold delicious cheap soft tasty big"),
    "text": _words("long short strange funny sad famous dull recent odd simple"),
    "vehicle": _words("old new rusty noisy slow large muddy expensive shiny small"),
    "place": _words("quiet small old crowded empty dark remote famous large peaceful"),
}

# For each kind of noun, the prepositions that can follow it and the kind that each one takes.
ATTACHMENTS: Mapping[str, Sequence[tuple[str, str]]] = {
    "person": (
        ("from", "place"),
        ("in", "place"),
        ("with", "thing"),
        ("with", "animal"),
        ("beside", "vehicle"),
        ("behind", "person"),
    ),
    "animal": (("in", "place"), ("from", "place"), ("beside", "person"), ("behind", "vehicle")),
    "thing": (("from", "place"), ("beside", "thing"), ("in", "vehicle"), ("for", "person")),
    "food": (("from", "place"), ("for", "person"), ("beside", "thing")),
    "text": (("about", "person"), ("about", "animal"), ("about", "place"), ("by", "person")),
    "vehicle": (("from", "place"), ("behind", "vehicle"), ("outside", "place")),
    "place": (("near", "place"), ("behind", "place"), ("beyond", "place")),
}

# "that" is left out, so that it always opens a clause.
DETERMINERS: Mapping[str, Sequence[str]] = {
    "NN": _words("the the the the the the the the a a a this"),
    "NNS": _words("the the the the the the the the some several two these"),
}
POSSESSIVES = _words("our their")
PRONOUNS: Mapping[str, Sequence[str]] = {"NN": _words("he she"), "NNS": _words("we they")}

LOCATIVES = _words("in in near behind outside")
INTENSIFIERS = _words("very very rather fairly remarkably unusually")

# The adverbs and conjunctions suit either tense: "yesterday" would give the label away.
HABIT_ADVERBS = _words("often never always rarely sometimes usually")
EVENT_ADVERBS = _words("also finally suddenly eventually")
ADVERBS = HABIT_ADVERBS + EVENT_ADVERBS
MANNER_ADVERBS = _words("quietly calmly happily nervously briefly alone again eagerly")
OPENERS = _words("however meanwhile fortunately apparently naturally sadly surprisingly besides")
CONJUNCTIONS = _words("because because although though since whereas")

# These tie their clause to the time of the main one.
TEMPORAL_CONJUNCTIONS = _words("when while after before")
