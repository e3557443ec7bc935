"""Raw captions to words, as the COCO evaluation tools cut them, without Java.

Those tools apply Penn Treebank conventions, lower the case and drop most punctuation.
"""

import functools
import re
import unicodedata

# Abbreviations that keep their full stop.
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|jr|sr|st|ste|mt|ft|ave|blvd|rd|ct|sq|bldg|dept|univ|co|corp|inc|ltd|bros|"
    "vs|etc|gen|gov|lt|sgt|capt|col|rev|jan|feb|apr|jun|jul|aug|sep|sept|oct|nov|dec|"
    "mon|tue|tues|thu|thurs|fri|calif|fla|penn|ky|va"
)
_FUSED = {
    "cannot": ("can", "not"),
    "gimme": ("gim", "me"),
    "gonna": ("gon", "na"),
    "gotta": ("got", "ta"),
    "lemme": ("lem", "me"),
    "wanna": ("wan", "na"),
}
# The tools mean to drop brackets too, but look for their names in upper case, so they stay.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_DROPPED = frozenset(".,;:!?'\"`-")
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u2010\u2011", "-")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb\u2013\u2014\u2026\u200b", " ")
    | dict.fromkeys("\u00ad\ufeff", "")
)
_LETTER = r"[^\W\d_]"
_CLITIC = rf"(?:n't|'(?:s|d|m|re|ve|ll))(?!{_LETTER})"
_PART = r"(?:[dlo]'(?=\w\w))?[^\W_]+"
_TOKEN = re.compile(
    rf"""
      (?:[a-z](?:\.[a-z])+|{_ABBREVIATIONS})\.(?!{_LETTER})  # t.v.  st.
    | [a-z]\.$                                               # an initial
    | {_LETTER}+?(?=n't(?!{_LETTER}))                        # the "does" of doesn't
    | {_CLITIC} | 'n' | '\d0s
    | \d*(?:[.,:]\d+)+(?:-[^\W_]+)*                          # 3.5  1,000  5:30
    | {_LETTER}[^\W_]*(?:[.!?]{_LETTER}[^\W_]*)+             # shop.com
    | {_LETTER}{{1,2}}&{_LETTER}{{1,2}}(?!{_LETTER})         # b&w
    | {_PART}(?:[-/_]{_PART})*                               # t-shirt  and/or  o'clock
    | [!?]{{2,}}
    | \S
    """,
    re.VERBOSE,
)
_PLAIN_CAPTION = re.compile(r"[a-z ]*")
_KEEPS_FULL_STOP = frozenset(_ABBREVIATIONS.split("|"))
_FUSED_WORDS = frozenset(_FUSED)


def tokenize(text: str) -> list[str]:
    """Cuts a raw caption into lower-cased words.

    >>> tokenize("A dog's red T-shirt, on Elm St.")
    ['a', 'dog', "'s", 'red', 't-shirt', 'on', 'elm', 'st.']
    """
    text = text.lower().strip()
    body = text.removesuffix(".")
    if _PLAIN_CAPTION.fullmatch(body):  # nine captions in ten
        words = body.split()
        if not words or (words[-1] not in _KEEPS_FULL_STOP and _FUSED_WORDS.isdisjoint(words)):
            return words
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    words = [word for chunk in text.split() for word in _cut(chunk)]
    if words and len(words[-1]) == 2 and text.endswith(words[-1]):
        words[-1] = words[-1].removesuffix(".")  # "the letter b." ends a sentence: no initial
    return words


@functools.lru_cache(maxsize=1 << 16)
def _cut(chunk: str) -> tuple[str, ...]:
    """The words of a run of characters without spaces."""
    words: list[str] = []
    for token in _TOKEN.findall(chunk.replace("&amp;", "&")):
        if token in _FUSED:
            words.extend(_FUSED[token])
        elif token not in _DROPPED and token.isprintable():
            words.append(_BRACKETS.get(token, token))
    return tuple(words)
