"""What TRL and tunix pass to a reward function, as plain texts."""

import hashlib
import math
import numbers
import re
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nwsil.errors import InputError

_TAG = r"(?:think|thinking|thought|reasoning)"
_OPENS = re.compile(rf"<{_TAG}>|\[THINK\]")
_CLOSES = re.compile(rf"</{_TAG}>|\[/THINK\]")
_ANSWER_TAG = re.compile(r"</?answer>")

Group = tuple[str, ...]
"""One prompt's references. It is empty if they are missing."""


def answer_of(completion: str, prompt: Any = None) -> str:
    """What follows the last thinking block, and nothing if one is still open.

    A reasoning model's template may open the block in the prompt.

    >>> [answer_of(x) for x in ("<think>Hm.</think> Yes.", "Hm.</think>Yes.", "<think>Yes.")]
    ['Yes.', 'Yes.', '']
    """
    *thinking, answer = _CLOSES.split(completion)
    last_line = prompt.rstrip()[-20:] if isinstance(prompt, str) else ""
    is_opened = any(tag.end() == len(last_line) for tag in _OPENS.finditer(last_line))
    if _OPENS.search(answer) or (is_opened and not thinking):
        return ""
    return _ANSWER_TAG.sub(" ", answer).lstrip()  # Space after it is filler, which must cost.


def text_of(value: Any, name: str, roles: Collection[str] = ("assistant", "model")) -> str:
    """Of a string, or what `roles` say in chat messages.

    >>> text_of([{"role": "assistant", "content": [{"type": "text", "text": "Hi."}]}], "")
    'Hi.'
    """
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return "\n".join(filter(None, (text_of(part, name, roles) for part in value)))
    if isinstance(value, Mapping) and value.keys() & {"role", "content", "type"}:
        if "role" in value and value["role"] not in roles:
            return ""
        return text_of(value.get("content") or value.get("text") or "", name, roles)
    raise InputError(f"`{name}` holds {reprlib.repr(value)}. Give strings, or chat messages.")


def reference_groups(values: Any, name: str) -> list[Group]:
    """A group for each entry of `values`, which is one reference or a list of them."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"`{name}` must be a list, with a list of references for each entry.")
    entries = values.values() if isinstance(values, Mapping) else values
    return [_group(entry, name) for entry in entries]


def _group(entry: Any, name: str) -> Group:
    is_single = isinstance(entry, str | bytes | Mapping) or not isinstance(entry, Iterable)
    texts = (_reference(one, name) for one in ([entry] if is_single else entry))
    return tuple(filter(None, texts))


def _reference(value: Any, name: str) -> str:
    """NumPy, pandas and Arrow mark a missing one by None, NaN or empty text."""
    if value is None:
        return ""
    if isinstance(value, numbers.Real | np.bool_):
        if isinstance(value, float | np.floating):
            return "" if math.isnan(value) else np.format_float_positional(value, trim="-")
        return str(value)
    return answer_of(text_of(value, name))


def groups_by_completion(
    column: Any, name: str, prompts: Sequence[str], known: Collection[int]
) -> list[Group]:
    """The references of each completion, whichever way its batch was put together.

    TRL gives a list of references for each completion. grain, and so tunix, gives an array for each
    place in those lists. Where the shape allows both, the contents decide.

    Args:
      column: as the trainer gave it.
      name: the column's, for messages.
      prompts: one for each completion.
      known: the hashes of the corpus's groups, from `group_hash`.
    """
    count = len(prompts)
    rows = reference_groups(column, name)
    readings = [rows] if len(rows) == count else []
    is_nested = isinstance(column, list | tuple) and all(
        isinstance(x, list | tuple | np.ndarray) and len(x) == count for x in column
    )
    has_arrays = is_nested and all(isinstance(x, np.ndarray) for x in column)
    if is_nested and column:
        transposed = reference_groups(zip(*column, strict=True), name)
        if has_arrays or all(group_hash(group) in known for group in transposed):
            readings.append(transposed)
    if not readings:
        raise InputError(
            f"There are {count} completions and {len(rows)} entries of `{name}`. "
            "Repeat a prompt's references for each of its completions."
        )
    if len(readings) == 1 or readings[0] == readings[1]:
        return readings[0]

    def evidence(groups: list[Group]) -> tuple[int, int]:
        """Groups that the corpus has, and how well equal prompts agree on their references."""
        in_corpus = sum(group_hash(group) in known for group in groups)
        return in_corpus, -len(set(zip(prompts, groups, strict=True))) * any(prompts)

    if has_arrays and evidence(readings[0]) == evidence(readings[1]):
        raise InputError(
            f"`{name}` has {count} arrays of {count} texts, so each may belong to a completion, or "
            "hold one reference of every completion. Give a plain list for each completion, or "
            "put these prompts' references in the reward's corpus."
        )
    return max(readings, key=evidence)


def group_hash(group: Group) -> int:
    """The same in every process, as a reward may be pickled."""
    text = "\0".join(group).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
