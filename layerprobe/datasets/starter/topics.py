"""The words of the task demo-same-topic: nouns by topic, and sentence parts that suit any topic."""

from collections.abc import Mapping, Sequence


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _phrases(text: str) -> tuple[str, ...]:
    return tuple(phrase.strip() for phrase in text.split(","))


TOPIC_NOUNS: Mapping[str, Sequence[str]] = {
    "medicine": _words("""
        surgeon nurse clinic vaccine bandage diagnosis fever syringe pharmacy infection tumor
        ambulance symptom therapy antibiotic scalpel stethoscope prescription patient fracture
        allergy transplant biopsy migraine pediatrician anesthetic rash dosage epidemic paramedic
        ulcer insulin cough hospital injection pill physician wound pneumonia midwife
    """),
    "law": _words("""
        judge jury verdict lawsuit attorney witness testimony prosecutor defendant courtroom statute
        subpoena plaintiff bail felony acquittal indictment parole affidavit barrister alibi
        tribunal injunction perjury magistrate warrant conviction solicitor litigation juror
        misdemeanor lawyer trial plea probation custody bailiff prosecution crime legislation
    """),
    "music": _words("""
        violin piano guitar orchestra melody symphony choir drummer trumpet sonata chord rhythm
        concert composer flute opera saxophone cello soprano harmony ballad album banjo clarinet
        lullaby tempo quartet harp accordion trombone pianist anthem chorus concerto song singer
        tuba octave tune guitarist
    """),
    "sport": _words("""
        referee stadium goalkeeper tournament athlete marathon trophy championship quarterback
        racket touchdown umpire sprinter medal playoff gymnast wrestler scoreboard dugout halftime
        javelin boxer relay puck teammate semifinal cyclist league swimmer golfer wicket batsman
        triathlon football hurdle midfielder skier coach volleyball regatta
    """),
    "cooking": _words("""
        oven recipe saucepan chef dough spatula soup casserole skillet marinade broth pastry garlic
        omelette stew kitchen sauce dessert ladle flour vinegar gravy roast salad butter grill
        seasoning pudding noodle cinnamon colander batter lasagna stove pancake dumpling spice
        custard wok risotto
    """),
    "money": _words("""
        mortgage loan investor dividend budget salary invoice banker pension deposit inflation
        profit debt shareholder audit tax currency accountant payment revenue creditor refund wage
        overdraft portfolio cheque bankruptcy rebate subsidy cash income expense lender payroll
        fee investment annuity recession price stockbroker
    """),
    "weather": _words("""
        storm blizzard thunder drizzle fog hurricane forecast breeze frost rainfall humidity
        tornado lightning hail snowfall monsoon drought sunshine cloud gale mist downpour sleet
        heatwave cyclone rainbow typhoon wind rain snow thunderstorm barometer gust temperature
        meteorologist dew climate haze flood squall
    """),
    "computing": _words("""
        laptop software server keyboard database algorithm browser password compiler processor
        router programmer spreadsheet website modem firewall download printer cursor hacker
        motherboard email pixel hardware bandwidth desktop encryption firmware malware username
        computer internet smartphone app megabyte webcam debugger microchip backup touchscreen
    """),
}

OPENINGS = _phrases("""
    later, yesterday, at first, once again, after a while, in the end, as usual, last week,
    that evening, of course, for some reason, before long
""")
SPEAKERS = _phrases("""
    he, she, we, they, everyone, somebody, my aunt, her cousin, our neighbor, his friend,
    the visitor, a stranger
""")
VERBS = _phrases("""
    mentioned, remembered, described, discussed, asked about, talked about, wrote about,
    thought about, read about, heard about, forgot about, wondered about
""")
ENDINGS = _phrases("""
    again, briefly, at length, once more, in a letter, on the way home, for an hour, as well,
    all day, in private, more than once, for a moment
""")
