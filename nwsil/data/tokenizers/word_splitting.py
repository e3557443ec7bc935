"""Sentences to words and punctuation, and back to the same sentences."""

import functools
import re
import unicodedata
from collections.abc import Iterable

# Marks the sides on which a punctuation token touched its neighbour. Words never carry it,
# so a word has one id and one vector wherever it stands.
JOINER = "\uffed"

_SPACING = re.compile(r"(^\s+|\s+\Z|\s\s+|[^\S ])")  # All but a space between words.


def split_words(text: str) -> list[str]:
    """Cuts punctuation off words, in a way that `join_words` undoes.

    >>> [word.replace(JOINER, "+") for word in split_words("A man's (red) T-shirt, 3.50.")]
    ['A', 'man', "+'s", '(+', 'red', '+)', 'T', '+-+', 'shirt', '+,', '3.50', '+.']
    """
    words: list[str] = []
    for number, part in enumerate(_SPACING.split(text)):
        if number % 2:
            words.append(JOINER + part + JOINER)
        for chunk in part.split():
            words.extend([chunk] if chunk.isalnum() else _cut(chunk))
    return words


def join_words(words: Iterable[str]) -> str:
    parts, touches = [], True
    for word in words:
        parts += ["" if touches or word.startswith(JOINER) else " ", word.replace(JOINER, "")]
        touches = word.endswith(JOINER)
    return "".join(parts)


@functools.lru_cache(maxsize=1 << 16)
def _cut(chunk: str) -> tuple[str, ...]:
    parts = _token_pattern().findall(chunk.replace(JOINER, "\u25a0"))
    tokens = []
    for index, (word, other) in enumerate(parts):
        before_word = index + 1 < len(parts) and parts[index + 1][0]
        tokens.append(word or JOINER * (index > 0) + other + JOINER * bool(before_word))
    return tuple(tokens)


@functools.cache
def _token_pattern() -> re.Pattern[str]:
    # `\w` lacks the combining marks, with which Indic scripts write their vowels.
    combining = "".join(c for c in map(chr, range(1 << 16)) if unicodedata.category(c)[0] == "M")
    letter = rf"[\w{combining}\u200c\u200d]"
    word = rf"{letter}+(?:(?<=\d)[.,:]\d{letter}*)*"
    clitic = rf"['\u2019](?i:s|t|d|m|re|ve|ll)(?!{letter})"
    return re.compile(rf"({word})|({clitic}|\.{{2,}}|\S)")
