"""Large tables as they were read and grouped, so that a later run need not parse them again."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nwsil import __version__
from nwsil.data.io.cache_entries import cached
from nwsil.data.io.digests import file_digest, note_read
from nwsil.data.io.files import read_json, write_json
from nwsil.data.io.location import SPLITS
from nwsil.data.io.storage import is_remote
from nwsil.data.pairs.corpus import Corpus, Example
from nwsil.data.records.chats import Chat, Message
from nwsil.errors import logger, messages_kept

_FEWEST_BYTES = 1 << 20


def kept_corpus(paths: Sequence[Path], how: str, make: Callable[[], Corpus]) -> Corpus:
    """What `make` reads from these files, with the same messages. `how` stands for its settings."""
    if any(map(is_remote, paths)) or sum(path.stat().st_size for path in paths) < _FEWEST_BYTES:
        return make()

    def write(folder: Path) -> None:
        with messages_kept() as messages:
            corpus = make()
        for split in SPLITS:
            with (folder / split).open("w", encoding="ascii") as stream:
                for source, references in corpus.examples(split):
                    line = getattr(source, "messages", source), references
                    stream.write(json.dumps(line) + "\n")
        about = {"name": corpus.name, "stamp": corpus.stamp, "notice": corpus.notice}
        write_json(folder / "index.json", about | {"messages": messages, "sizes": _sizes(folder)})

    note_read(*paths)
    stamps = [(str(path), path.stat().st_mtime_ns, file_digest(path)) for path in paths]
    return cached("corpus", [__version__, stamps, how], write, _read)


def _read(folder: Path) -> Corpus:
    index = read_json(folder / "index.json")
    if index["sizes"] != _sizes(folder):
        raise ValueError(folder)

    def examples(split: str) -> Iterator[Example]:
        with (folder / split).open(encoding="ascii") as stream:
            for source, references in map(json.loads, stream):
                yield Example(_source(source), references)

    for level, message in index["messages"]:
        logger.log(level, "%s", message)
    return Corpus(index["name"], examples, index["stamp"], index["notice"])


def _sizes(folder: Path) -> list[int]:
    return [(folder / split).stat().st_size for split in SPLITS]


def _source(stored: Any) -> str:
    return stored if isinstance(stored, str) else Chat(map(Message._make, stored))
