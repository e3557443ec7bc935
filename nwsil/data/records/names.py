"""What the usual names of columns mean, and the choice among a file's columns."""

import functools
import re
import reprlib
from collections.abc import Collection, Iterable, Sequence

from nwsil.errors import InputError

_ANSWERS = (
    "output|completion|response|answer|summary|summarie|highlight|simp|simple|simplification|"
    "paraphrase|translation|description|caption"
)
_NAMES = {
    "source": "source|src|input|mr|meaningrepresentation|prompt|instruction|question|context|"
    "document|article|dialogue|orig|original|complex|concept",
    "gold": rf"(?:ref|reference|humanreference|target|tgt|trg|groundtruth|gold)(?:str|{_ANSWERS})?",
    "answer": _ANSWERS,  # People's or a model's.
    "prediction": "hyp|hypothesi|hypothese|prediction|generation|candidate|captionpredicted|"
    rf"(?:pred|predicted|generated)(?:{_ANSWERS})?|(?:model|system)(?:{_ANSWERS})",
    "text": "text",
    "prose": "sentence|comment|raw",
    "chat": "messages|conversation|chat",
    "system": "system|systemprompt|systemmessage",
    "id": "id|imageid|videoid|segid|cocoid|filename",
}
_PATTERNS = {
    role: re.compile(rf"(?:{names})(?:text|sentence)?s?") for role, names in _NAMES.items()
}


def folded(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


@functools.lru_cache(maxsize=1024)
def stem(name: object) -> str:
    return folded(name).rstrip("0123456789")


def role_of(name: object) -> str:
    """
    >>> [role_of(name) for name in ("Input Text", "ref_2", "predictions", "topic")]
    ['source', 'gold', 'prediction', '']
    """
    return next((role for role, names in _PATTERNS.items() if names.fullmatch(stem(name))), "")


def is_named(name: str, wanted: str) -> bool:
    """Whether a column is one of a user's `wanted`, which has commas between its names."""
    return bool({folded(name), stem(name)} & set(map(folded, wanted.split(","))) - {""})


def choose(
    names: Collection[str], ranks: Sequence[str], what: str, setting: str, wanted: str
) -> list[str]:
    """The user's `wanted` columns, or else those of the first rank that has any. Perhaps none.

    A rank is some roles or names, with spaces between. `setting` names the column of `what`.
    """
    for one in filter(str.strip, wanted.split(",")):
        if not any(is_named(name, one) for name in names):
            raise InputError(f"{setting} names {one.strip()!r}, but there are {listed(names)}.")
    if wanted:
        return [name for name in names if is_named(name, wanted)]
    roles = {name: {role_of(name), stem(name).removesuffix("s")} for name in names}
    by_rank = ([name for name in names if roles[name] & {*rank.split()}] for rank in ranks)
    found = next(filter(None, by_rank), [])
    # GEM's sets give "target" in training, and repeat it among "references" elsewhere.
    numbered = set(map(stem, found)) == {"target", "references"} or len(set(map(stem, found))) == 1
    if len(found) > 1 and (what == "source" or not numbered):
        raise InputError(
            f"any of the columns {listed(found)} could hold the {what}. "
            + (
                f"Set {setting} to one, or to several with commas between."
                if setting
                else "Keep one."
            )
        )
    return found


def lacking(names: Iterable[str], what: str, setting: str) -> InputError:
    usual = {"source": "source, input or mr", "references": "target, output or ref"}
    usual |= {"outputs": "prediction", "captions": "caption"}
    return InputError(
        f"no column holds the {what}: there are {listed(names)}. Name one {usual[what]}, in a "
        f"header if there is none{f', or set {setting} to its name' if setting else ''}."
    )


def listed(names: Iterable[object]) -> str:
    return ", ".join(reprlib.repr(name) for name in list(names)[:12]) or "none"
