"""Raw captions to words, as the COCO evaluation tools cut them, without Java.

Those tools apply Penn Treebank conventions, lower the case and drop most punctuation.
"""

import functools
import re
import unicodedata

import regex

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
    | dict.fromkeys("\u201c\u201d\u00ab\u00bb\u2013\u2014\u2026\u200b", " ")
    | dict.fromkeys("\u00ad\ufeff", "")
)
UNKNOWN = "<unk>"
UNKNOWN_TEXT = "\u2047"  # The same in detokenised text, where sacrebleu would count three words.
# The tools drop the punctuation of most other scripts, but keep the German opening quotation mark.
_OTHER_PUNCTUATION = (
    r"(?=\p{P})[\u066b\u066c\u0970-\u2015\u201b\u2024-\u2027\u2039\u203a\u203c\u203d"
)
_OTHER_PUNCTUATION += r"\u2043-\u3000\u3003-\ufe0f]"
_OPENING_QUOTE = "\u201e"
_ELISION = re.compile(r"\b([A-HJ-XZ])['\u2019](?=[^\W\d_]{2})(?!(?i:re|ve|ll)\b)")  # C'est, M'Baye
_KEPT_APOSTROPHE = "\u02bc"  # It counts as a letter.
_MINUS = re.compile(r"\u2212(?=\.?\d)")
_PLAIN_CAPTION = re.compile(r"[a-z ]*")
_KEEPS_FULL_STOP = frozenset(_ABBREVIATIONS.split("|"))
_FUSED_WORDS = frozenset(_FUSED)


def treebank_words(text: str, *, signs: bool = True, first_release: bool = False) -> list[str]:
    """Cuts a raw caption into lower-cased words.

    Stored captioners keep the rules that they were trained with: without `signs` a number loses
    its sign, and those of the first release also cut at combining marks and inside `<unk>`.

    >>> treebank_words("A dog's red T-shirt, on Elm St.")
    ['a', 'dog', "'s", 'red', 't-shirt', 'on', 'elm', 'st.']
    """
    elides = (
        not first_release and ("'" in text or "\u2019" in text) and _KEPT_APOSTROPHE not in text
    )
    text = (_ELISION.sub(rf"\1{_KEPT_APOSTROPHE}", text) if elides else text).lower().strip()
    body = text.removesuffix(".")
    if _PLAIN_CAPTION.fullmatch(body):  # nine captions in ten
        words = body.split()
        if not words or (words[-1] not in _KEEPS_FULL_STOP and _FUSED_WORDS.isdisjoint(words)):
            return words
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
        if not first_release:
            text = regex.sub(_OTHER_PUNCTUATION, " ", text.replace(UNKNOWN_TEXT, UNKNOWN))
        text = text.translate(_TYPOGRAPHY | ({ord(_OPENING_QUOTE): " "} if first_release else {}))
        text = _MINUS.sub("-", text) if signs else text
    words = [word for chunk in text.split() for word in _cut(chunk, signs, first_release)]
    if elides:
        words = [word.replace(_KEPT_APOSTROPHE, "'") for word in words]
    if words and len(words[-1]) == 2 and text.endswith(words[-1]):
        words[-1] = words[-1].removesuffix(".")  # "the letter b." ends a sentence: no initial
    return words


@functools.lru_cache(maxsize=1 << 16)
def _cut(chunk: str, signs: bool, first_release: bool) -> tuple[str, ...]:
    """The words of a run of characters without spaces."""
    words: list[str] = []
    for token in _token_pattern(signs, first_release).findall(chunk.replace("&amp;", "&")):
        if token in _FUSED:
            words.extend(_FUSED[token])
        elif token not in _DROPPED and token.isprintable():
            words.append(_BRACKETS.get(token, token))
    return tuple(words)


@functools.cache
def _token_pattern(signs: bool, first_release: bool) -> regex.Pattern:
    marks = "" if first_release else r"\p{M}*+"
    letter, alnum = rf"(?:[\p{{L}}\p{{Nl}}\p{{No}}]{marks})", rf"(?:[\p{{L}}\p{{N}}]{marks})"
    part = r"(?:[dlo]'(?=[\p{L}\p{N}_]{2}))?[\p{L}\p{N}]+"
    newer = [UNKNOWN, *_BRACKETS.values()]
    newer += [rf"{letter}+[aeiouy]'[aeiou]{letter}*", rf"n'{letter}{{2,}}"]  # qu'il  n'est
    newer += [r"(?<!-)[-+](?:\d*(?:[.,:]\d+)+|\d+)"] if signs else []  # -42  +0.5
    whole = "" if first_release else "|".join([*newer, ""])
    hyphens = "-/_" if first_release else "-/_\u058a"  # With Armenian's.
    # A word with marks joins no other at a hyphen.
    marked = "(?!)" if first_release else rf"(?:[dlo]')?[\p{{L}}\p{{N}}]++\p{{M}}++{alnum}*"
    return regex.compile(
        rf"""{whole}
          (?:[a-z](?:\.[a-z])+|{_ABBREVIATIONS})\.(?!{letter})  # t.v.  st.
        | [a-z]\.$                                              # an initial
        | {letter}+?(?=n't(?!{letter}))                         # the "does" of doesn't
        | (?:n't|'(?:s|d|m|re|ve|ll))(?!{letter}) | 'n' | '\d0s
        | \d*(?:[.,:]\d+)+(?:-{alnum}+)*                        # 3.5  1,000  5:30
        | {letter}{alnum}*(?:[.!?]{letter}{alnum}*)+            # shop.com
        | {letter}{{1,2}}&{letter}{{1,2}}(?!{letter})           # b&w
        | {marked}
        | {part}(?:[{hyphens}](?!{marked}){part})*                        # t-shirt  and/or  o'clock
        | [!?]{{2,}}
        | \S
        """,
        regex.VERBOSE,
    )
