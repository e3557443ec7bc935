"""Sizes past which input is refused, as it would only exhaust time or memory."""

import reprlib
from collections.abc import Sequence
from typing import Any

from nwsil.errors import InputError

WORDS = 1000  # In one sentence.
CHARACTERS = 20 * WORDS
SCORED_WORDS = 10_000  # Of an output or a reference that is scored.
PIXELS = 120_000_000  # Of one image, which then takes half a gigabyte to decode.
CONTEXT = 8192  # Tokens of a source, and of an output, where the model sets no limit.
TOKENS = 1 << 20  # The most that a setting may ask for.
REFERENCES = 200  # Of one item.
NESTING = 500  # Levels of a JSON value that is written out as text.
LINE_CHARACTERS = 1 << 24  # Of a file that is streamed.
FILE_CHARACTERS = 1 << 31  # Of a file that is read whole.


def check_words(text: str, where: str) -> None:
    if len(text) > CHARACTERS or (len(text) > WORDS and len(text.split()) > WORDS):
        raise InputError(
            f"{where} has {len(text.split()):,} words in {len(text):,} characters. A sentence may "
            f"have {WORDS:,} and {CHARACTERS:,}. Split it, and keep one sentence on each line."
        )


def check_scored(text: str, where: str) -> None:
    if shortened(text, SCORED_WORDS) != text:
        raise InputError(
            f"{where} has {len(text.split()):,} words in {len(text):,} characters. A text that is "
            f"scored may have {SCORED_WORDS:,} and {SCORED_WORDS * CHARACTERS // WORDS:,}. Split "
            "it, or check that each item has a line of its own."
        )


def shortened(text: str, most: int = WORDS) -> str:
    """The first `most` words of a text, within twenty characters for each."""
    text = text[: most * CHARACTERS // WORDS]
    words = text.split() if len(text) > most else []
    return " ".join(words[:most]) if len(words) > most else text


def check_references(count: int, where: str) -> None:
    if count > REFERENCES:
        raise InputError(
            f"{where} has {count:,} captions, and the limit is {REFERENCES}. Keep fewer, or check "
            "that different items have different ids."
        )


def checked_sentences(inputs: Sequence[Any], *, any_length: bool = False) -> list[str]:
    for number, text in enumerate(inputs, 1):
        if not isinstance(text, str):
            raise InputError(f"Input {number} is {reprlib.repr(text)}. Give each as one string.")
        if not any_length:
            check_words(text, f"Input {number}")
    return list(inputs)
