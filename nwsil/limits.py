"""Sizes past which input is refused, as it would only exhaust time or memory."""

from nwsil.errors import InputError

WORDS = 1000  # In one sentence.
REFERENCES = 200  # Of one item.


def check_words(text: str, where: str) -> None:
    if len(text) > WORDS and max(len(text.split()), len(text) // 20) > WORDS:
        raise InputError(
            f"{where} has {len(text.split()):,} words in {len(text):,} characters. A sentence may "
            f"have {WORDS:,} and {20 * WORDS:,}. Split it, and keep one sentence on each line."
        )


def check_references(count: int, where: str) -> None:
    if count > REFERENCES:
        raise InputError(
            f"{where} has {count:,} captions, and the limit is {REFERENCES}. Keep fewer, or check "
            "that different items have different ids."
        )
