"""A text of several lines as one line of a plain file: a JSON string."""

import contextlib
import json
import re

# All at which Python or an editor ends a line; and NUL, with which a file is no text.
_BREAK = re.compile("[\0\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def as_line(text: str) -> str:
    r"""
    >>> print(as_line('say "hi"'), as_line("a\n  b"))
    say "hi" "a\n  b"
    """
    return json_line(text) if _BREAK.search(text) else text


def json_line(value: object) -> str:
    return _BREAK.sub(lambda x: json.dumps(x[0])[1:-1], json.dumps(value, ensure_ascii=False))


def from_line(line: str) -> str:
    """The inverse of `as_line`."""
    with contextlib.suppress(ValueError):
        if line.startswith('"') and "\\" in line and _BREAK.search(text := json.loads(line)):
            return text
    return line
