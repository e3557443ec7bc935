"""Made-up names and numbers in training pairs, so that a model learns to copy, not to recall.

A data set has few names, each seen many times, and a model that has learnt them writes one of
them for any other. Here a name that a source and its reference share is swapped in both.
"""

import random
import re
from collections.abc import Sequence

from nwsil.data.batches import pick
from nwsil.data.pairs.corpus import Example

_WORD = re.compile(r"[^\W\d_]+|\d+")
_VOWELS, _CONSONANTS = "aaeeiioouy", "bcdfghjkllmnnpqrrssttvwxz"
_ACCENTED = [x for x in map(chr, range(0xE0, 0x180)) if x.islower() and len(x.upper()) == 1]


def swap_names(example: Example, own: int, words: Sequence[str], rng: random.Random) -> Example:
    """Swaps about half of the names of the source that the reference number `own` has too.

    A name is a number, or a run of capitalised words. New ones are strings of syllables, and of
    `words`: the vocabulary's.

    >>> example = Example("shop: Red Fox | age: 12", ["Red Fox is 12."])
    >>> source, (reference,) = swap_names(example, 0, ["oak"], random.Random(3))
    >>> name, age = (part.split(": ")[1] for part in source.split(" | "))
    >>> reference == f"{name} is {age}." and name != "Red Fox"
    True
    """
    shared = [
        name for name in _names(example.source) if _pattern([name]).search(example.references[own])
    ]
    if not shared:
        return example
    sure = pick(rng, shared)
    chosen = [name for name in shared if name == sure or rng.random() < 0.3]
    new = {x: _number(rng) if x.isdecimal() else _name(words, rng) for x in chosen}
    pattern = _pattern(chosen)
    source, *references = (
        pattern.sub(lambda match: new[match[0]], text)
        for text in (example.source, *example.references)
    )
    return Example(source, references)


def _names(text: str) -> list[str]:
    """
    >>> _names("name[The Red Fox], eatType[pub], near[Café 21]")
    ['The Red Fox', 'Café', '21']
    """
    spans: list[list[int]] = []
    for match in _WORD.finditer(text):
        start, end = match.span()
        follows = spans and text[spans[-1][1] : start] == " " and text[start - 2].isalpha()
        if match[0][0].isupper() and follows:
            spans[-1][1] = end
        elif match[0][0].isupper() or match[0].isdecimal():
            spans.append([start, end])
    return list(dict.fromkeys(text[start:end] for start, end in spans))


def _pattern(names: Sequence[str]) -> re.Pattern[str]:
    longest_first = sorted(names, key=len, reverse=True)
    return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first))})(?![^\W_])")


def _number(rng: random.Random) -> str:
    return str(int(10 ** (4.5 * rng.random())))


def _name(words: Sequence[str], rng: random.Random) -> str:
    def syllable() -> str:
        rare = rng.random() < 0.04
        coda = pick(rng, _CONSONANTS) if rng.random() < 0.4 else ""
        return pick(rng, _CONSONANTS) + pick(rng, _ACCENTED if rare else _VOWELS) + coda

    def word() -> str:
        parts = [
            pick(rng, words) if words and rng.random() < 0.5 else syllable()
            for _ in range(pick(rng, (1, 2, 2, 3)))
        ]
        return parts[0][0].upper() + parts[0][1:] + "".join(parts[1:]).lower()

    return " ".join(word() for _ in range(pick(rng, (1, 1, 2, 2, 3))))
