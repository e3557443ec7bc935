"""Small text-to-text sets made in code, for machines without data: facts, and concepts."""

import functools
import random
from collections.abc import Callable

from nwsil.data.batches import pick
from nwsil.data.pairs.corpus import Corpus, Example

_SIZES = {"train": 1200, "val": 100, "test": 100}

_FIRST_WORDS = ("Amber", "Birch", "Copper", "Dune", "Elm", "Fern", "Gull", "Harbour", "Ivy", "Kiln")
_LAST_WORDS = ("House", "Lodge", "Yard", "Corner", "Barn", "Court")
_TOWNS = ("Alder Bay", "Brinwick", "Corlow", "Dunmere", "Eastry", "Farrow", "Glen Tor", "Holt")
_KINDS = {"hotel": "hotel", "hostel": "hostel", "inn": "inn|guest house", "camp": "camp site|camp"}
# For each slot, its values and the ways to say them.
_FACTS = {
    "price": {"low": "is cheap|has low prices", "high": "is expensive|has high prices"},
    "pets": {"yes": "welcomes pets|allows animals", "no": "takes no pets|does not allow animals"},
    "view": {
        "sea": "overlooks the sea|has a sea view",
        "hills": "overlooks the hills|has a view of the hills",
    },
}
_OPENINGS = ("{0} is {1} in {2}.", "In {2} there is {1} called {0}.", "{0}, in {2}, is {1}.")

_AGENTS = ("boy", "girl", "farmer", "cook", "sailor", "teacher", "painter", "nurse")
_ACTIONS = ("lift", "pull", "clean", "paint", "open", "repair", "hold", "load")
_OBJECTS = ("box", "cart", "door", "boat", "basket", "barrel", "trunk", "crate")
_PLACES = ("barn", "garden", "harbour", "street", "kitchen")
_SCENES = (
    "A {0} {1}s a {2}{3}.",
    "The {0} is {1}ing the {2}{3}.",
    "The {0} {1}s the old {2}{3}.",
    "A young {0} is {1}ing a {2}{3}.",
)


@functools.cache
def demo_facts() -> Corpus:
    """Places to stay, as slots, each with up to six descriptions."""
    return _corpus(_lodging, "descriptions of places to stay")


@functools.cache
def demo_concepts() -> Corpus:
    """Three or four words, with up to four sentences that use them all."""
    return _corpus(_scene, "sentences about concepts")


def _corpus(make: Callable[[random.Random], Example], what: str) -> Corpus:
    rng, examples = random.Random(2020), dict[str, Example]()
    while len(examples) < sum(_SIZES.values()):
        example = make(rng)
        examples.setdefault(example.source, example)
    shuffled = iter(sorted(examples.values(), key=lambda _: rng.random()))
    splits = {split: [next(shuffled) for _ in range(size)] for split, size in _SIZES.items()}
    notice = f"These scores are on the built-in demo set of generated {what}."
    return Corpus.of_splits("demo", splits, notice)


def _lodging(rng: random.Random) -> Example:
    name = f"{pick(rng, _FIRST_WORDS)} {pick(rng, _LAST_WORDS)}"
    slots = {"name": name, "kind": pick(rng, list(_KINDS)), "town": pick(rng, _TOWNS)}
    slots |= {x: pick(rng, list(values)) for x, values in _FACTS.items() if rng.random() < 0.6}
    if rng.random() < 0.5:
        slots["rooms"] = str(4 + int(60 * rng.random()))

    def describe() -> str:
        kind = pick(rng, _KINDS[slots["kind"]].split("|"), 2)
        article = "an" if kind[0] in "aeiou" else "a"
        opening = pick(rng, _OPENINGS, 2).format(name, f"{article} {kind}", slots["town"])
        facts = [pick(rng, _FACTS[x][slots[x]].split("|"), 2) for x in _FACTS if x in slots]
        facts += [f"has {slots['rooms']} rooms"] if "rooms" in slots else []
        *firsts, last = facts or [""]
        listed = f"{', '.join(firsts)} and {last}" if firsts else last
        return f"{opening} It {listed}." if listed else opening

    source = ", ".join(f"{slot}[{value}]" for slot, value in slots.items())
    return Example(source, [describe() for _ in range(pick(rng, range(1, 7)))])


def _scene(rng: random.Random) -> Example:
    words = [pick(rng, choices) for choices in (_AGENTS, _ACTIONS, _OBJECTS, _PLACES)]
    words, place = (words, f" in the {words[3]}") if rng.random() < 0.7 else (words[:3], "")
    references = [pick(rng, _SCENES).format(*words[:3], place) for _ in range(pick(rng, (1, 2, 4)))]
    return Example(" ".join(sorted(words)), references)
