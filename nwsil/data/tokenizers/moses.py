"""What Moses's tokenizer and subword-nmt leave in parallel text, and its undoing."""

import re
from collections.abc import Iterable

_ESCAPES = {"&apos;": "'", "&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">"}
_ESCAPES |= {"&#91;": "[", "&#93;": "]", "&#124;": "|", " @-@ ": "-"}
_ESCAPE = re.compile("|".join(_ESCAPES))
_FRAGMENT = re.compile(r"(?<=[^\s@])@@(?: |$)")  # A diff's "@@ -1,3 +1,4 @@" has none.
_TOKENISED = re.compile(r" [.!?]\s*$| &apos;\w|\w&apos; | @-@ ")


def unescaped(text: str) -> str:
    """
    >>> unescaped("we &apos;re well @-@ fed .")
    "we 're well-fed ."
    """
    return _ESCAPE.sub(lambda match: _ESCAPES[match[0]], text)


def joined_fragments(text: str) -> str:
    """
    >>> joined_fragments("a light@@ house")
    'a lighthouse'
    """
    return _FRAGMENT.sub("", text) if "@@" in text else text


def is_tokenised(texts: Iterable[str]) -> bool:
    """Whether more of them end in a mark that stands alone than in one that touches its word."""
    return sum(1 if _TOKENISED.search(x) else -x.endswith((".", "!", "?")) for x in texts) > 0


def restored(text: str, tokenised: bool) -> str:
    text = joined_fragments(text).replace("\r\n", "\n").replace("\r", "\n")
    return unescaped(text) if tokenised else text
