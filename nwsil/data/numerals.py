"""Vectors of numbers, dates and codes, which are told apart by their value and not by their digits.

The mean of subwords gives 1998 the vector of 1989, and trained vectors put the two side by side.
So each value gets a direction of its own, drawn from a hash: any two are all but orthogonal.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

_NAMES = str.split(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = str.split("twenty thirty forty fifty sixty seventy eighty ninety")
_VALUES = {name: str(value) for value, name in enumerate(_NAMES)}
_VALUES |= {name: str(10 * tens) for tens, name in enumerate(_TENS, 2)}
_VALUES |= {
    f"{name}-{_NAMES[units]}": str(10 * tens + units)
    for tens, name in enumerate(_TENS, 2)
    for units in range(1, 10)
}
# Up to twelve, a name is one subword with a vector of its own, which its digits may share.
_SMALL = {str(value): name for value, name in enumerate(_NAMES[:13])}
_NUMBER = re.compile(r"(?:^[-+])?\d*(?:[.,]?\d)+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_DECIMAL = re.compile(r"(-?)(\d*)\.(\d+)")
# Without L, C, D and M, which spell words such as "mix".
_ROMAN = re.compile(r"(?=..)x{0,3}(?:ix|iv|v?i{0,3})")
_DIGIT = re.compile(r"\d")
_PART_WEIGHT = 0.6  # So "5km" has a cosine of 0.2 with "6km", and of 0.45 with "km" and with "5".


def with_numerals(
    words: Sequence[str], vectors_of: Callable[[list[str]], np.ndarray]
) -> np.ndarray:
    """`vectors_of(words)`, but for words that have a digit or name a number. Not of unit length."""
    codes = {row: code for row, word in enumerate(words) if (code := numeral(word))}
    plain = list(words)
    for row, code in codes.items():
        plain[row] = _SMALL.get(code) or " ".join(re.findall(r"[^\W\d_]{2,}", _letters(code)))
    rows = vectors_of(plain)
    for row, code in codes.items():
        length = np.linalg.norm(rows[row])
        weight = 1 if code in _SMALL else _PART_WEIGHT
        rows[row] *= weight / length if plain[row] and length else 0
        rows[row] += _direction(code, rows.shape[1])
        numbers = _NUMBER.findall(code)
        if len(numbers) == 1 and numbers[0] != code:
            rows[row] += _PART_WEIGHT * _direction(numbers[0], rows.shape[1])
    return rows


def numeral(word: str) -> str:
    """The one spelling of a word that holds a number, or nothing for any other word.

    >>> [numeral(word) for word in ("1,000", "+3.50", "-.5", "forty-two", "xiv", "5km", "dog")]
    ['1000', '3.5', '-0.5', '42', 'xiv', '5km', '']
    """
    word = word.lower()
    if word in _VALUES:
        return "" if _VALUES[word] in _SMALL else _VALUES[word]
    if not _DIGIT.search(word):
        return word if _ROMAN.fullmatch(word) else ""
    word = _DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0])), word)
    return _NUMBER.sub(lambda number: _value(number[0]), word)


def _letters(code: str) -> str:
    return "" if _ROMAN.fullmatch(code) else code


def _value(number: str) -> str:
    number = number.removeprefix("+")
    if _THOUSANDS.fullmatch(number):
        number = number.replace(",", "")
    decimal = _DECIMAL.fullmatch(number)
    if decimal:
        sign, whole, fraction = decimal.groups()
        return f"{sign}{whole or 0}.{fraction}".rstrip("0").removesuffix(".")
    return number


def _direction(code: str, size: int) -> np.ndarray:
    """A unit vector of signs. A hash gives the same in every version of NumPy."""
    digest = hashlib.shake_256(code.encode(errors="surrogatepass")).digest(-(-size // 8))
    bits = np.unpackbits(np.frombuffer(digest, np.uint8))[:size]
    return (2.0 * bits - 1) / size**0.5
