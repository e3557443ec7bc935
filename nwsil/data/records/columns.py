"""What a user's records mean: each one's source, references and split."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nwsil.data.io.storage import PathLike
from nwsil.data.records.cells import text_of, texts_of
from nwsil.data.records.chats import Chat, Message, history_in, messages_in, plain_messages
from nwsil.data.records.names import choose, folded, is_named, lacking, listed, role_of, stem
from nwsil.data.records.reading import DELIMITED, Record, Records, read_records, suffix_of
from nwsil.data.records.splits import split_column
from nwsil.errors import InputError, logger

_SOURCE, _TARGET, _SEPARATOR = (f"config.data.{x}" for x in ("source", "target", "separator"))
NO_TARGET = "none"
# Columns that are part of a source only beside another.
_COMPANIONS = {"input": "instruction", "history": "instruction", "prefix": "inputtext"}


class Row(NamedTuple):
    """A `Chat` ends before its last answer. `split` is the record's own word, or empty.

    `columns` are the record's fields besides the source, as TRL would give them to a reward. A
    source that was written as messages is among them, as `prompts`.
    """

    where: str
    source: str
    references: list[str]
    split: str = ""
    columns: Mapping[str, Any] = {}


class _Layout(NamedTuple):
    """The columns of some records, by the part that they play.

    `source` has several only if the user names them. `input` and `history` are Alpaca's, and
    `prefix` is that of Simple Transformers' T5.
    """

    source: list[str]
    targets: list[str] = []  # noqa: RUF012
    system: str = ""
    input: str = ""
    history: str = ""
    prefix: str = ""

    @property
    def read(self) -> list[str]:
        """All that make up the source."""
        return [*self.source, *filter(None, self[2:])]


@dataclass(frozen=True)
class Columns:
    """The config's `data.source`, `data.target` and `data.separator`. Empty ones are found.

    >>> record = Record("row 1", {"ID": 7, "MR": "a", "Ref 1": "b", "Ref 2": ["c", "d"]})
    >>> Columns().rows(Records("mine", [record]))[0][:3]
    ('row 1', 'a', ['b', 'c', 'd'])
    """

    source: str = ""
    target: str = ""
    separator: str = ""

    def is_column(self, name: str) -> bool:
        return is_named(name, f"{self.source},{self.target}") or bool(role_of(name))

    def rows(
        self, records: Records, *, needs_references: bool = True, with_columns: bool = False
    ) -> list[Row]:
        """A row for each record that is not blank. JSON's records may differ in their fields."""
        has_answers = any(role_of(name) in ("gold", "answer") for name in records.names)
        layouts, filled = {}, [record for record in records.rows if record.fields]
        for where, fields, _ in (x for x in filled if tuple(x.fields) not in layouts):
            with placed(where):
                layout = self._layout(fields)
                free = [name for name in fields if name not in layout.read]
                is_chat = messages_in(fields[layout.source[0]], where) is not None
                ranks = ["gold answer", *([] if has_answers or is_chat else ["text", "prose"])]
                named = any(is_named(name, self.target) for name in free) or not self.target
                targets = choose(free, ranks, "references", _TARGET, self.target) if named else []
            layouts[tuple(fields)] = layout._replace(targets=targets)
        split = split_column(records)
        rows = [self._row(record, layouts[tuple(record.fields)], split) for record in filled]
        sources = [name for layout in layouts.values() for name in layout.read]
        targets = [name for layout in layouts.values() for name in layout.targets]
        if with_columns:
            rows = [
                _with_columns(row, record.fields, layouts[tuple(record.fields)], records.names)
                for row, record in zip(rows, filled, strict=True)
            ]
        if (
            rows
            and needs_references
            and self.target != NO_TARGET
            and not (targets or any(map(_has_turns, rows)))
        ):
            with placed(rows[0].where):
                choose(records.names, [], "references", _TARGET, self.target)
                if not with_columns:
                    error = lacking(records.names, "references", _TARGET)
                    raise InputError(f"{error} For RL without them, set reward.text_function.")
        say_taken(records, {"source": sources, "references": targets, "split": split}, with_columns)
        _warn_of_telling_column(filled, rows, set(records.names) - {*sources, *targets, *split})
        return [row for row in rows if row.source.strip() or row.references]

    def sources(self, records: Records) -> list[str]:
        """One for each record, blank ones too. Without the run's own columns, the usual ones do."""
        columns = self if any(is_named(name, self.source) for name in records.names) else Columns()
        layouts, found = {}, []
        for record in records.rows:
            if (names := tuple(record.fields)) and names not in layouts:
                with placed(record.where):
                    layouts[names] = columns._layout(record.fields)
            found.append(columns._row(record, layouts[names], []).source if names else "")
        say_taken(records, {"source": [name for one in layouts.values() for name in one.read]})
        return found

    def read_sources(self, path: PathLike, *, needs_header: bool = False) -> list[str]:
        """Of records or of lines. If it `needs_header`, a CSV file is never taken for lines."""
        records = read_records(path, self.is_column)
        if needs_header and records.form == "lines" and suffix_of(path) in DELIMITED:
            raise InputError(f"{path} has no header such as input. Add one, or name it .txt.")
        return self.sources(records)

    def _layout(self, fields: Mapping[str, Any]) -> _Layout:
        free = [name for name in fields if not is_named(name, self.target)]
        if self.source:
            return _Layout(choose(free, [], "source", _SOURCE, self.source))
        plain = {folded(name): name for name in free}
        parts = {x: plain[x] for x, beside in _COMPANIONS.items() if {x, beside} <= plain.keys()}
        parts |= dict(zip(["system"], choose(free, ["system"], "system", "", ""), strict=False))
        free = [name for name in free if name not in parts.values()]
        chats = [x for x in free if role_of(x) == "chat" and messages_in(fields[x], x)]
        ranks = ["chat"] if chats else ["source", "text", "chat", "prose"]
        if not (found := choose(chats or free, ranks, "source", _SOURCE, "")):
            raise lacking(fields, "source", _SOURCE)
        return _Layout(found, [], **parts)

    def _row(self, record: Record, layout: _Layout, split: list[str]) -> Row:
        where, fields, _ = record
        source = _source(fields, layout, where)
        lists = [name for name in layout.targets if stem(name) == "references" and fields[name]]
        references, replies = [], []
        for name in lists if lists and not self.target else layout.targets:
            if reply := messages_in(fields[name], where):
                replies += reply
            else:
                references += texts_of(fields[name], where, name, self.separator, _SEPARATOR)
        references = list(filter(str.strip, references))
        if replies or isinstance(source, Chat):
            asked = source.messages if isinstance(source, Chat) else [Message("user", source)]
            *before, last = messages = [*asked, *replies]
            source = Chat(before if last.role == "assistant" else messages)
            if last.role == "assistant" and last.learnt and last.content.strip() and not references:
                references = [last.content]
        return Row(
            where, source, references, text_of([fields.get(x) for x in split], where).strip()
        )


def _with_columns(
    row: Row, fields: Mapping[str, Any], layout: _Layout, names: Iterable[str]
) -> Row:
    columns = {str(name): fields.get(name) for name in names if name not in layout.source}
    columns = {name: value for name, value in columns.items() if name != "prompts"}
    if len(layout.source) == 1 and messages_in(fields[layout.source[0]], row.where):
        columns["prompts"] = plain_messages(row.source)
    return row._replace(columns=columns)


def _has_turns(row: Row) -> bool:
    return isinstance(row.source, Chat) and bool(row.references or [*row.source.earlier_turns()])


def _source(fields: Mapping[str, Any], layout: _Layout, where: str) -> str:
    """A `Chat` has all its messages here, the last answer too."""
    if len(layout.source) > 1:
        return text_of({name: fields[name] for name in layout.source}, where)
    name, value = layout.source[0], fields[layout.source[0]]
    system, more, prefix = (
        text_of(fields[x], where) if x else "" for x in (layout.system, layout.input, layout.prefix)
    )
    if not (messages := messages_in(value, where)):
        if role_of(name) == "chat" and isinstance(value, list) and value:
            raise InputError(f'{where}: give each of the {name} a "role" and a "content".')
        text = ": ".join(filter(str.strip, [prefix, text_of(value, where)]))
        text = "\n\n".join(filter(str.strip, [text, more]))
        if not (text and (layout.system or folded(name) == "instruction")):
            return text
        messages = [*history_in(fields.get(layout.history), where), Message("user", text)]
    has_own = messages[0].role == "system" or not system.strip()
    return Chat(messages if has_own else [Message("system", system), *messages])


@contextlib.contextmanager
def placed(where: str) -> Iterator[None]:
    """Puts a record's place before a message about its columns."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(where):
            raise
        raise InputError(f"{where}: {error}") from None


def say_taken(
    records: Records, taken: Mapping[str, Sequence[str]], for_rewards: bool = False
) -> None:
    """Logs the columns that were taken, by what they hold, and those that were left."""
    left = [name for name in records.names if all(name not in some for some in taken.values())]
    if (
        records.rows and records.form != "lines" and not records.source.startswith("`")
    ):  # A Python argument.
        parts = (
            f"the {what} from {listed(dict.fromkeys(names))}"
            for what, names in taken.items()
            if names
        )
        fate = "For rewards alone" if for_rewards else "Left out"
        logger.info("%s: took %s. %s: %s.", records.source, "; ".join(parts), fate, listed(left))


def _warn_of_telling_column(records: list[Record], rows: list[Row], left: set[str]) -> None:
    """Such a column may be part of the source, or may only name who wrote each reference."""
    sources = {row.source for row in rows}
    for name in sorted(left, key=str) if 3 * len(sources) < 2 * len(rows) else ():
        values: list[Any] = [str(record.fields.get(name)) for record in records]
        pairs = set(zip(values, (row.source for row in rows), strict=True))
        if len(pairs) == len(rows) >= 2 * len(set(values)):
            logger.warning(
                "Only the column %r tells apart the rows that share a source. They are now one "
                "input with several references. If the model should read it, add it to %s.",
                *(name, _SOURCE),
            )
