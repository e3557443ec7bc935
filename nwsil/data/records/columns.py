"""What a user's records mean: each one's source, references and split."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nwsil.data.io.storage import PathLike
from nwsil.data.records.cells import text_of, texts_of
from nwsil.data.records.chats import Chat, Message, history_in, messages_in
from nwsil.data.records.names import choose, folded, is_named, lacking, listed, role_of, stem
from nwsil.data.records.reading import DELIMITED, Record, Records, read_records, suffix_of
from nwsil.data.records.splits import split_column
from nwsil.errors import InputError, logger

_SOURCE, _TARGET = "config.data.source", "config.data.target"


class Row(NamedTuple):
    """A `Chat` ends before its last answer. `split` is the record's own word, or empty."""

    where: str
    source: str
    references: list[str]
    split: str = ""


@dataclass(frozen=True)
class Columns:
    """The config's `data.source`, `data.target` and `data.separator`. Empty ones are found.

    >>> record = Record("row 1", {"ID": 7, "MR": "a", "Ref 1": "b", "Ref 2": ["c", "d"]})
    >>> Columns().rows(Records("mine", [record]))
    [Row(where='row 1', source='a', references=['b', 'c', 'd'], split='')]
    """

    source: str = ""
    target: str = ""
    separator: str = ""

    def is_column(self, name: str) -> bool:
        return is_named(name, f"{self.source},{self.target}") or role_of(name) not in ("", "id")

    def rows(self, records: Records, *, needs_references: bool = True) -> list[Row]:
        """A row for each record that is not blank."""
        if not (names := records.names):
            return []
        with placed(records):
            parts = self._source_columns(names)
            free = [name for name in names if name not in parts.values()]
            needed = needs_references and "chat" not in parts
            targets = []
            if needed or not self.target or any(is_named(name, self.target) for name in free):
                ranks = ["gold answer", *([] if "chat" in parts else ["text", "prose"])]
                targets = choose(free, ranks, "references", _TARGET, self.target)
            if needed and not targets:
                raise lacking(names, "references", _TARGET)
        split = split_column(records)
        say_taken(records, {"source": [*parts.values()], "references": targets, "split": split})
        rows = [self._row(record, parts, targets, split) for record in records.rows]
        _warn_of_telling_column(records, rows, set(free) - {*targets, *split})
        return [row for row in rows if row.source.strip() or row.references]

    def sources(self, records: Records) -> list[str]:
        """One for each record, blank ones too. Without the run's own columns, the usual ones do."""
        if not (names := records.names):
            return [""] * len(records.rows)
        columns = self if any(is_named(name, self.source) for name in names) else Columns()
        with placed(records):
            parts = columns._source_columns(names)
        say_taken(records, {"source": list(parts.values())})
        return [columns._row(record, parts, [], []).source for record in records.rows]

    def read_sources(self, path: PathLike, *, needs_header: bool = False) -> list[str]:
        """Of records or of lines. If it `needs_header`, a CSV file is never taken for lines."""

        def is_column(name: str) -> bool:
            return is_named(name, f"{self.source},{self.target}") or role_of(name) in roles

        roles = "source", "chat", "text", "prose", "gold", "answer", "id"
        records = read_records(path, is_column)
        if needs_header and records.form == "lines" and suffix_of(path) in DELIMITED:
            raise InputError(f"{path} has no header such as input. Add one, or name it .txt.")
        return self.sources(records)

    def _source_columns(self, names: Sequence[str]) -> dict[str, str]:
        """By the part that each plays. Those that the user names are "named 0" and so on."""
        plain = {folded(name): name for name in names}
        free = [name for name in names if not is_named(name, self.target)]
        if self.source:
            found = choose(free, [], "source", _SOURCE, self.source)
            return {f"named {number}": name for number, name in enumerate(found)}
        systems = choose(free, ["system"], "system message", "", "")
        parts = {"system": systems[0]} if systems else {}
        if "instruction" in plain:  # Alpaca's.
            parts |= {x: plain[x] for x in ("input", "history") if plain.get(x) in free}
        free = [name for name in free if name not in parts.values()]
        found = choose(free, ["chat", "source", "text", "prose"], "source", _SOURCE, "")
        if not found:
            raise lacking(names, "source", _SOURCE)
        if folded(found[0]) == "inputtext" and "prefix" in plain:  # Simple Transformers' T5.
            parts["prefix"] = plain["prefix"]
        return {"chat" if role_of(found[0]) == "chat" else "main": found[0]} | parts

    def _row(
        self, record: Record, parts: Mapping[str, str], targets: list[str], split: list[str]
    ) -> Row:
        where, fields, _ = record
        values = {part: fields.get(name) for part, name in parts.items()}
        first, main = next(iter(parts.values())), next(iter(values.values()))
        messages = messages_in(main, where)
        if messages is None and "chat" in parts and text_of(main, where).strip():
            raise InputError(
                f'{where}: {first} is no list of messages. Give each a "role" and a "content", '
                f"or for plain text set {_SOURCE}."
            )
        if "named 1" in parts:
            main, messages = {name: fields.get(name) for name in parts.values()}, None
        text = "" if messages else text_of(main, where)
        prefix, more, system = (
            text_of(values.get(x), where) for x in ("prefix", "input", "system")
        )
        text = ": ".join(filter(str.strip, [prefix, text]))
        text = "\n\n".join(filter(str.strip, [text, more]))

        lists = [name for name in targets if stem(name) == "references" and fields.get(name)]
        references, replies = [], []
        for name in lists if lists and not self.target else targets:
            if reply := messages_in(value := fields.get(name), where):
                replies += reply
            else:
                references += texts_of(value, where, name, self.separator, "config.data.separator")
        references = list(filter(str.strip, references))

        is_alpaca = "main" in parts and folded(first) == "instruction"
        if messages or (text and (replies or is_alpaca or "system" in parts)):
            messages = history_in(values.get("history"), where) + (
                messages or [Message("user", text)]
            )
            if system.strip() and messages[0].role != "system":
                messages.insert(0, Message("system", system))
            if (messages := messages + replies)[-1].role == "assistant":
                last = messages.pop()
                references = (
                    references or [last.content][: last.learnt and bool(last.content.strip())]
                )
            text = Chat(messages)
        return Row(where, text, references, text_of([fields.get(x) for x in split], where).strip())


@contextlib.contextmanager
def placed(records: Records) -> Iterator[None]:
    """Puts the first record's place before a message about the columns."""
    try:
        yield
    except InputError as error:
        where = next((row.where for row in records.rows if row.fields), records.source)
        raise InputError(f"{where}: {error}") from None


def say_taken(records: Records, taken: Mapping[str, Sequence[str]]) -> None:
    """Logs the columns that were taken, by what they hold, and those that were left."""
    left = [name for name in records.names if all(name not in some for some in taken.values())]
    if records.form != "lines" and not records.source.startswith("`"):  # A Python argument.
        parts = (f"the {what} from {listed(names)}" for what, names in taken.items() if names)
        logger.info("%s: took %s. Left out: %s.", records.source, "; ".join(parts), listed(left))


def _warn_of_telling_column(records: Records, rows: list[Row], left: set[str]) -> None:
    """Such a column may be part of the source, or may only name who wrote each reference."""
    sources = {row.source for row in rows}
    for name in sorted(left, key=str) if 3 * len(sources) < 2 * len(rows) else ():
        values: list[Any] = [str(record.fields.get(name)) for record in records.rows]
        pairs = set(zip(values, (row.source for row in rows), strict=True))
        if len(pairs) == len(rows) >= 2 * len(set(values)):
            logger.warning(
                "Only the column %r tells apart the rows that share a source. They are now one "
                "input with several references. If the model should read it, add it to %s.",
                *(name, _SOURCE),
            )
