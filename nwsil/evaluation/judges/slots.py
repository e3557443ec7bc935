"""The E2E challenge's slot errors (Dušek et al., 2020), by patterns of our own.

Patterns miss some wordings, so people's references have errors too. Compare systems with each
other, and not with figures from the challenge's own script.
"""

import collections
import re
from collections.abc import Iterable
from typing import NamedTuple

_PEOPLE = r"(?:family|families|kids?|child|children)"
_NOT = r"(?:\bnot|n't|\bnon|\bno)"
_RATED = r"(?:customer[ -])?(?:rat(?:ed|ings?)|reviews?|satisfaction)"
_RATING_IS = r"(?:rat(?:ed|ings?)|reviews?)(?: of| is| are| as)?(?: an?| very)? "
_PRICED = r"(?:ly|er)?[ -](?:pric|cost)"
_PRICE_IS = r"(?:price range|prices?|priced|pricing)(?: of| is| are)? "
# Values that people use for one another are one fact: "cheap" and "less than £20", say.
_FACTS = {
    "eatType": {"coffee shop": "coffee", "pub": r"\bpub\b", "restaurant": "restaurant"},
    "food": {x: x.lower() for x in ("Chinese", "French", "Indian", "Italian", "Japanese")}
    | {"English": "english|british", "Fast food": "fast[ -]food"},
    "area": {"riverside": "river", "city centre": r"(?:city|town) cent|cent\w+ of (?:the )?\w+"},
    "priceRange": {
        "cheap|less than £20": rf"cheap|inexpensive|low{_PRICED}|{_PRICE_IS}low|"
        r"(?:less than|under|below) (?:£ ?)?20",
        "moderate|£20-25": rf"(?:moderate|average|mid|medium|reasonabl[ey]){_PRICED}|mid[ -]range|"
        rf"{_PRICE_IS}(?:moderate|average)|20 ?(?:-|to|and) ?(?:£ ?)?25",
        "high|more than £30": rf"\bexpensive|high{_PRICED}|{_PRICE_IS}high|"
        r"(?:more than|over|above) (?:£ ?)?30",
    },
    "customer rating": {
        name: rf"\b{word}(?:ly)?[ -]{_RATED}|{_RATING_IS}{word}|\b(?:{stars})(?: out of|[ -]star)"
        for name, word, stars in (
            ("low|1 out of 5", "(?:low|poor)", "1|one"),
            ("average|3 out of 5", "(?:average|moderate)", "3|three"),
            ("high|5 out of 5", "(?:high|excellent|great)", "5|five"),
        )
    },
    "familyFriendly": {  # The first that matches takes its words out of the text.
        "no": rf"{_NOT}[ -](?:\w+ ){{0,3}}?{_PEOPLE}|{_PEOPLE} (?:are|is)(?: not|n't)"
        r"|adults?\b",
        "yes": _PEOPLE,
    },
}


class SlotErrors(NamedTuple):
    """Counts of facts. A wrong value is both dropped and invented."""

    dropped: int
    repeated: int
    invented: int


def slots(source: str) -> dict[str, str]:
    """
    >>> slots("name[The Kiln], customer rating[low]")
    {'name': 'The Kiln', 'customer rating': 'low'}
    """
    return {name.strip(): value for name, value in re.findall(r"([\w ]+)\[([^]]*)\]", source)}


def is_restaurant(source: str) -> bool:
    """Whether it has slots, and only those that the patterns know."""
    return bool(given := slots(source)) and given.keys() <= {*_FACTS, "name", "near"}


def place_names(sources: Iterable[str]) -> set[str]:
    return {one[x] for one in map(slots, sources) for x in ("name", "near") if one.get(x)}


class PlaceNames:
    """The names of all places, by their words, so that finding one takes no longer among many."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {_parts(name.lower().removeprefix("the ")): name for name in sorted(names)}
        self._sizes = sorted({len(parts) for parts in self._names if parts}, reverse=True)

    def key(self, name: str) -> str:
        """One spelling for a name with and without its article."""
        return self._names.get(_parts(name.lower().removeprefix("the ")), name)

    def taken_from(self, text: str) -> tuple[str, list[str]]:
        """Lower-case `text` with a mark for each name, longer ones first; and those names."""
        parts = list(_parts(text))
        found = []
        for size in self._sizes:
            for start in range(len(parts) - size + 1):
                name = self._names.get(tuple(parts[start : start + size]))
                if name is not None:
                    parts[start : start + size] = ["_", *[""] * (size - 1)]
                    found.append(name)
        return "".join(parts), found


def _parts(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+|\W", text))


def slot_errors(source: str, text: str, names: PlaceNames) -> SlotErrors:
    """`names` are those of all places, so that another input's counts as invented."""
    given = slots(source)
    given |= {slot: names.key(given[slot]) for slot in ("name", "near") if slot in given}
    text, named = names.taken_from(text.lower())
    said = collections.Counter(("name", name) for name in named)
    wanted = {("name", given[slot]) for slot in ("name", "near") if slot in given}
    for slot, values in _FACTS.items():
        for value, pattern in values.items():
            text, said[slot, value] = re.subn(pattern, "_", text)
            wanted |= {(slot, value)} if given.get(slot) in value.split("|") else set()
    if ("eatType", "restaurant") not in wanted:  # People call any of them that.
        del said["eatType", "restaurant"]
    own_name = ("name", given.get("name"))  # Each sentence may start with it.
    return SlotErrors(
        dropped=sum(not said[fact] for fact in wanted),
        repeated=sum(count > 1 for fact, count in said.items() if fact != own_name),
        invented=sum(count > 0 for fact, count in said.items() if fact not in wanted),
    )
