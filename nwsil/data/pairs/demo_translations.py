"""A small German-English corpus made in code, for machines without data.

Each language picks its synonyms independently, and German moves its verbs: to second place after
a leading adverb, and to the end after a modal verb or "dass".
"""

import dataclasses
import functools
import hashlib
import random
from collections.abc import Sequence

from nwsil.data.batches import pick
from nwsil.data.pairs.corpus import Corpus, Pair

_SEED = 2018
_PAIRS = {"train": 4000, "val": 200, "test": 200}

# A noun is its gender, its German synonyms and its English ones.
_PEOPLE = (
    ("m", "Mann|Herr", "man|gentleman"),
    ("f", "Frau|Dame", "woman|lady"),
    ("n", "Kind", "child|kid"),
    ("n", "Mädchen", "girl"),
    ("m", "Junge", "boy|lad"),
    ("f", "Ärztin", "doctor|physician"),
    ("m", "Koch", "cook|chef"),
    ("f", "Lehrerin", "teacher"),
    ("m", "Bauer|Landwirt", "farmer"),
)
_THINGS = (
    ("n", "Auto|Fahrzeug", "car|vehicle"),
    ("n", "Fahrrad|Rad", "bicycle|bike"),
    ("f", "Tasche", "bag"),
    ("n", "Sofa", "sofa|couch"),
    ("n", "Bild", "picture|image"),
    ("m", "Teppich", "carpet|rug"),
    ("f", "Kiste|Schachtel", "box|crate"),
    ("m", "Tisch", "table"),
    ("n", "Boot", "boat"),
    ("f", "Jacke", "jacket|coat"),
)
_TRAITS = (("jung", "young"), ("fröhlich|glücklich", "happy|cheerful"), ("müd", "tired|weary"))
_LOOKS = (
    ("groß|riesig", "big|large"),
    ("klein|winzig", "small|little"),
    ("rot", "red"),
    ("blau", "blue"),
    ("alt", "old"),
    ("schön|hübsch", "beautiful|pretty"),
)
# A verb is its German stems, all regular, and its English forms.
_VERBS = (
    ("kauf", "buy|purchase"),
    ("verkauf", "sell"),
    ("such", "seek"),
    ("putz|reinig", "clean"),
    ("reparier", "repair|mend"),
    ("brauch|benötig", "need|require"),
    ("bemal", "paint"),
    ("hol", "get|collect"),
)
_PLACES = (
    ("in der Stadt", "in the city|in town"),
    ("im Garten", "in the garden|in the yard"),
    ("auf der Straße", "on the street|on the road"),
    ("am Strand", "on the beach|at the beach"),
    ("im Laden|im Geschäft", "in the shop|in the store"),
)
_TIMES = (("heute", "today"), ("jetzt|nun", "now"), ("am Abend|abends", "in the evening"))
_MODALS = (("muss", "must|has to"), ("will|möchte", "wants to|would like to"), ("kann", "can"))
_PATTERNS = (
    ("{who} {does} {where} {what}.", "{who} {does} {what} {where}."),
    ("{who} {does} {what}.", "{who} {does} {what}."),
    ("{when} {does} {who} {what}.", "{when}, {who} {does} {what}.|{who} {does} {what} {when}."),
    ("{who} {modal} {when} {what} {do}.", "{who} {modal} {do} {what} {when}."),
    ("{where} {modal} {who} {what} {do}.", "{who} {modal} {do} {what} {where}."),
    ("ich glaube, dass {who} {what} {does}.", "I think {who} {does} {what}."),
    ("{does} {who} {where} {what}?", "does {who} {do} {what} {where}?"),
)
# By gender: the definite article and its adjective's ending, then the indefinite ones.
_NOMINATIVE = {"m": "der e ein er", "f": "die e eine e", "n": "das e ein es"}
_ACCUSATIVE = _NOMINATIVE | {"m": "den en einen en"}


def demo_translations(source: str, target: str) -> Corpus:
    """The same pairs on every machine: into German if the languages say so, else into English."""
    splits, direction = _splits(), "German to English"
    if source == "en" or target == "de":
        splits = {name: [(b, a) for a, b in pairs] for name, pairs in splits.items()}
        direction = "English to German"
    stamp = hashlib.sha256(ascii(splits["train"]).encode()).hexdigest()
    notice = f"These scores are on the built-in demo set of generated sentences, {direction}."
    return dataclasses.replace(
        Corpus.of_pairs("demo", splits.__getitem__, stamp, ()), notice=notice
    )


@functools.cache
def _splits() -> dict[str, list[Pair]]:
    rng = random.Random(_SEED)
    translations: dict[str, str] = {}  # by German sentence, so that none is in two splits
    while len(translations) < sum(_PAIRS.values()):
        translations.setdefault(*_pair(rng))
    # Shuffled, because short sentences are used up first.
    pairs = iter(sorted(translations.items(), key=lambda _: rng.random()))
    return {name: [next(pairs) for _ in range(count)] for name, count in _PAIRS.items()}


def _pair(rng: random.Random) -> Pair:
    stem, verb = _wordings(rng, pick(rng, _VERBS))
    parts = {
        "who": _noun_phrase(rng, _PEOPLE, _TRAITS, _NOMINATIVE),
        "what": _noun_phrase(rng, _THINGS, _LOOKS, _ACCUSATIVE),
        "does": (stem + "t", verb + "s"),
        "do": (stem + "en", verb),
        "where": _wordings(rng, pick(rng, _PLACES)),
        "when": _wordings(rng, pick(rng, _TIMES)),
        "modal": _wordings(rng, pick(rng, _MODALS)),
    }
    german, english = (
        pattern.format(**{name: part[side] for name, part in parts.items()})
        for side, pattern in enumerate(_wordings(rng, pick(rng, _PATTERNS)))
    )
    return german[0].upper() + german[1:], english[0].upper() + english[1:]


def _noun_phrase(
    rng: random.Random,
    nouns: Sequence[tuple[str, str, str]],
    adjectives: Sequence[Pair],
    case: dict[str, str],
) -> Pair:
    gender, *synonyms = pick(rng, nouns)
    german, english = _wordings(rng, synonyms)
    definite = rng.random() < 0.5
    article, ending = case[gender].split()[:2] if definite else case[gender].split()[2:]
    if rng.random() < 0.5:
        stem, adjective = _wordings(rng, pick(rng, adjectives))
        german, english = f"{stem}{ending} {german}", f"{adjective} {english}"
    english_article = "the" if definite else "an" if english[0] in "aeiou" else "a"
    return f"{article} {german}", f"{english_article} {english}"


def _wordings(rng: random.Random, alternatives: Sequence[str]) -> Pair:
    """One of `a|b` for each language. The first is likelier, as people prefer the plain word."""
    german, english = (pick(rng, text.split("|"), 2) for text in alternatives)
    return german, english
