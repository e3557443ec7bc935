"""Sentences to words and punctuation, and back to the same sentences."""

import functools
import re
import unicodedata
from collections.abc import Iterable

# Marks the sides on which a punctuation token touched its neighbour. Words never carry it,
# so a word has one id and one vector wherever it stands.
JOINER = "\uffed"

# What the Moses tokenizer writes, and so what corpora such as IWSLT'14 hold.
_ESCAPES = {
    "&apos;": "'",
    "&quot;": '"',
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
    "&#91;": "[",
    "&#93;": "]",
    "&#124;": "|",
    " @-@ ": "-",
}
_ESCAPE = re.compile("|".join(_ESCAPES))


def clean(text: str) -> str:
    """Undoes Moses's escapes, composes accents and leaves single spaces between words.

    >>> clean(" we &apos;re \\t here . ")
    "we 're here ."
    """
    if "&" in text or "@" in text:
        text = _ESCAPE.sub(lambda match: _ESCAPES[match[0]], text)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    return " ".join(text.split())


def split_words(text: str) -> list[str]:
    """Cuts punctuation off words, in a way that `join_words` undoes.

    >>> [word.replace(JOINER, "+") for word in split_words("A man's (red) T-shirt, 3.50.")]
    ['A', 'man', "+'s", '(+', 'red', '+)', 'T', '+-+', 'shirt', '+,', '3.50', '+.']
    """
    words: list[str] = []
    for chunk in text.split():
        if chunk.isalnum():
            words.append(chunk)
        else:
            words.extend(_cut(chunk))
    return words


def join_words(words: Iterable[str]) -> str:
    return (
        " ".join(words).replace(f"{JOINER} ", JOINER).replace(f" {JOINER}", "").replace(JOINER, "")
    )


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
