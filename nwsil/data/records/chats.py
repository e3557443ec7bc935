"""Chats, in OpenAI's, TRL's, ShareGPT's and Alpaca's layouts."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from nwsil.data.records.cells import parsed, text_of
from nwsil.errors import InputError

_ROLES = {name: name for name in ("system", "user", "assistant", "tool")}
_ROLES |= {"developer": "system", "human": "user", "observation": "tool"}
_ROLES |= dict.fromkeys(["gpt", "chatgpt", "bot", "model", "ai"], "assistant")
_IN_CELL = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from|value)["']""")


class Message(NamedTuple):
    """OpenAI's `"weight": 0` marks an assistant's turn that is not to be `learnt`."""

    role: str
    content: str
    learnt: bool = True


class Chat(str):
    """A source that is messages. As a string it is their transcript, for people and small models.

    >>> Chat([Message("user", "Hi")]), Chat([Message("system", "Sing."), Message("user", "Hi")])
    ('Hi', 'System: Sing.\\n\\nUser: Hi')
    """

    messages: tuple[Message, ...]

    def __new__(cls, messages: Iterable[Message]) -> "Chat":
        kept = tuple(messages)
        alone = [message.role for message in kept] == ["user"]
        turns = (x.content if alone else f"{x.role.capitalize()}: {x.content}" for x in kept)
        chat = super().__new__(cls, "\n\n".join(turns))
        chat.messages = kept
        return chat

    def earlier_turns(self) -> Iterator[tuple["Chat", str]]:
        """Each assistant's turn that is to be learnt, after all that precedes it."""
        for place, (role, content, learnt) in enumerate(self.messages):
            if place and role == "assistant" and learnt and content.strip():
                yield Chat(self.messages[:place]), content


def plain_messages(source: str) -> list[dict[str, str]]:
    """As templates and users' rewards take them. Any other source is one message of the user."""
    messages = source.messages if isinstance(source, Chat) else [Message("user", source)]
    return [{"role": message.role, "content": message.content} for message in messages]


def messages_in(value: Any, where: str) -> list[Message] | None:
    """None unless the value is a list of messages, or a cell that spells one."""
    value = parsed(value) if isinstance(value, str) and _IN_CELL.match(value) else value
    first = value[0] if isinstance(value, list | tuple) and value else None
    if not (isinstance(first, Mapping) and first.keys() & {"role", "from"}):
        return None
    return [_message(one, f"{where}, message {n}") for n, one in enumerate(value, 1)]


def history_in(value: Any, where: str) -> list[Message]:
    """Alpaca's earlier turns: a list of `[instruction, answer]`."""
    pairs = (parsed(value) if value.strip() else []) if isinstance(value, str) else value or []
    if messages := messages_in(pairs, where):
        return messages
    if not isinstance(pairs, list) or any(not isinstance(x, list) or len(x) != 2 for x in pairs):
        raise InputError(
            f"{where}: the history is {reprlib.repr(value)}. Write a list of [instruction, answer]."
        )
    roles = "user", "assistant"
    return [
        Message(a, text_of(b, where)) for pair in pairs for a, b in zip(roles, pair, strict=True)
    ]


def _message(value: Any, where: str) -> Message:
    fields = value if isinstance(value, Mapping) else {}
    role = str(fields.get("role", fields.get("from"))).strip().lower()
    content = fields.get("content", fields.get("value"))
    if fields.get("tool_calls") or fields.get("function_call") or role == "function_call":
        raise InputError(f"{where} calls a tool. Write the call into its content, as text.")
    if role not in _ROLES or not fields.keys() & {"content", "value"}:
        raise InputError(
            f'{where} is {reprlib.repr(value)}. Give it a "content", and a "role" of system, user, '
            "assistant or tool."
        )
    parts = content if isinstance(content, list) else [content]
    if any(isinstance(x, Mapping) and not isinstance(x.get("text"), str) for x in parts):
        raise InputError(f"{where} has content that is not text. Remove it, or write it as text.")
    text = "".join(text_of(x["text"] if isinstance(x, Mapping) else x, where) for x in parts)
    if thinking := fields.get("reasoning_content"):
        text = f"<think>\n{text_of(thinking, where)}\n</think>\n\n{text}"
    return Message(_ROLES[role], text, fields.get("weight") != 0)
