"""Whether a source is a set of fields that its reference only restates, as in E2E.

Only then is a pair still true when a name is swapped in both. A sum, a capital or a summary is not.
"""

import re
from collections.abc import Callable, Sequence

from nwsil.data.batches import evenly_spaced
from nwsil.data.pairs.corpus import Example

_KEY = r'"?[^\W\d][\w ]{0,29}"? ?'
_FIELD = re.compile(rf"{_KEY}(?:\[([^\]]*)\]|[:=]([^|;\n]*?)(?=$|[|;\n]|, ?{_KEY}[:=]))")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_OPENERS = "a an the it its in on at near for there this that they he she we you if with located"
_LONGEST_SOURCE, _LONGEST_VALUE = 2000, 8  # In characters, and in words.
_JUDGED = 500

Restates = Callable[[str, str], bool]


def restating(examples: Sequence[Example]) -> Restates | None:
    """The test of one source and reference, or None unless the data as a whole passes it."""
    pairs = [(x.source, x.references[0]) for x in evenly_spaced(examples, _JUDGED)]
    # A word that is written small elsewhere is no name at the start of a sentence.
    common = {word for _, text in pairs for word in _WORD.findall(text) if word.islower()}
    common.update(_OPENERS.split())

    def restates(source: str, reference: str) -> bool:
        given, words = set(_WORD.findall(source.lower())), _WORD.findall(reference)
        names = [x for x in words if x[0].isupper() and x.lower() not in common]
        facts = [*names, *filter(str.isdecimal, words)]
        return bool(_values(source) and names) and all(x.lower() in given for x in facts)

    said = [value.lower() in text.lower() for source, text in pairs for value in _values(source)]
    passed = sum(restates(*pair) for pair in pairs)
    return restates if 2 * passed > len(pairs) and 2 * sum(said) > len(said) else None


def _values(source: str) -> list[str]:
    """
    >>> _values("name[Red Fox], near[Holt]"), _values("who: Ola | age: 7"), _values("Add: 2 + 2")
    (['Red Fox', 'Holt'], ['Ola', '7'], [])
    """
    if len(source) > _LONGEST_SOURCE or _WORD.search(_FIELD.sub("", source)):
        return []
    values = [(boxed or plain).strip(' "{}') for boxed, plain in _FIELD.findall(source)]
    are_short = all(len(x.split()) <= _LONGEST_VALUE and "?" not in x for x in values)
    return values if len(values) > 1 and are_short else []
