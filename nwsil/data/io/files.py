"""The one place that opens users' text, however it was compressed, encoded or ended."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from nwsil import limits
from nwsil.data.io.digests import note_read
from nwsil.data.io.storage import PathLike, expand_home, is_remote, write_atomically
from nwsil.errors import InputError, logger

ObjectHook = Callable[[dict[str, Any]], Any]

STANDARD_INPUT = Path("standard input")  # Known by its identity, and named so in messages.

_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 1 << 16
_MOST_WARNINGS = 10


def read_lines(path: PathLike, *, repair: bool = False, whole: bool = False) -> Iterator[str]:
    """Streams a file's lines without their endings. U+2028 and U+0085 do not end a line.

    Bytes that are not text are refused, or with `repair` replaced, with a warning.
    A caller that keeps the `whole` file gets the limit on a file's size, not that on a line's.
    """
    # Files joined with `cat` keep their byte order marks at the start of a line.
    return (line.rstrip("\r\n").removeprefix("\ufeff") for line in _lines(path, repair, whole))


def read_json(path: PathLike, *, object_hook: ObjectHook | None = None) -> Any:
    """Reads one JSON document. `object_hook` can drop bulky fields as they are parsed."""
    text = "".join(_lines(path, repair=False, whole=True))
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Copy or write it again.")
    return parse_json(text, path, hook=object_hook)


def read_versioned(path: PathLike, version: int) -> dict[str, Any]:
    """The fields of one of nwsil's JSON files, or none if it is not of that `format_version`."""
    fields = content if isinstance(content := read_json(path), dict) else {}
    check_version(path, fields.get("format_version"), version)
    return fields if fields.get("format_version") == version else {}


def check_version(path: PathLike, version: object, newest: int, kind: str = "format") -> None:
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{path} has {kind} version {version}, and this nwsil reads up to {newest}. "
            "Upgrade nwsil."
        )


def read_json_lines(path: PathLike) -> Iterator[Any]:
    """Streams the JSON value of each line that is not blank."""
    return (value for _, value in read_numbered_json_lines(path))


def read_numbered_json_lines(path: PathLike) -> Iterator[tuple[int, Any]]:
    """As `read_json_lines`, with each value's line number for the caller's own messages."""
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            yield number, parse_json(line, path, number)


def write_json(path: PathLike, content: Any) -> None:
    write_atomically(path, json_text(content))


def json_text(content: Any) -> str:
    """A list has an entry on each line. Any other value is indented."""
    if not isinstance(content, list):
        return json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    return "[\n" + ",\n".join(json.dumps(one, ensure_ascii=False) for one in content) + "\n]\n"


def digest_of(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def cache_dir() -> Path:
    """Where downloads are kept. The folder may not exist yet."""
    if named := os.environ.get("NWSIL_CACHE"):
        return expand_home(named)
    return expand_home(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "nwsil"


def _lines(path: PathLike, repair: bool, whole: bool) -> Iterator[str]:
    """With their endings. The limits count unpacked characters, so they stop a gzip bomb too."""
    room, number = limits.FILE_CHARACTERS if whole else limits.LINE_CHARACTERS, 1
    repaired = 0
    if whole and os.path.isfile(local := str(expand_home(path))) and os.path.getsize(local) > room:
        raise _too_long(path, number, whole)
    with _open_text(path, "replace" if repair else "strict") as stream:
        try:
            while line := stream.readline(room + 1):
                if "\0" in line:
                    raise _not_text(path, number)
                if len(line) > room:
                    raise _too_long(path, number, whole)
                if repair and "\ufffd" in line and (repaired := repaired + 1) <= _MOST_WARNINGS:
                    logger.warning(
                        "%s, line %d: replaced bytes that are not UTF-8 text.", path, number
                    )
                yield line
                room, number = room - whole * len(line), number + 1
        except UnicodeDecodeError as error:  # Of a block that may hold earlier lines too.
            raise _not_text(path, number + error.object.count(b"\n", 0, error.start)) from None


def _not_text(path: PathLike, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: these bytes are not UTF-8 text. Save the file as UTF-8 text or, "
        "if it is an archive, unpack it: only gzip is read directly."
    )


def _too_long(path: PathLike, line: int, whole: bool) -> InputError:
    return InputError(
        f"{path} is larger than the limit of {limits.FILE_CHARACTERS:,} bytes. Split it."
        if whole
        else f"{path}, line {line} has more than {limits.LINE_CHARACTERS:,} characters. "
        "Keep one sentence or record on each line."
    )


@contextlib.contextmanager
def _open_text(path: PathLike, errors: str) -> Iterator[io.TextIOWrapper]:
    try:
        with contextlib.ExitStack() as stack:
            stream: Any = stack.enter_context(_open_bytes(path))
            if stream.peek(2).startswith(_GZIP_MAGIC):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), _HEAD_BYTES)
            head = stream.peek(_HEAD_BYTES)
            # A stray carriage return must not split a line, unless the file has no other ending.
            newline = "\r" if b"\r" in head and b"\n" not in head else "\n"
            encoding = json.detect_encoding(head)  # UTF-8, UTF-16 or UTF-32.
            yield stack.enter_context(io.TextIOWrapper(stream, encoding, errors, newline))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from None


def _open_bytes(path: PathLike) -> BinaryIO:
    if path is STANDARD_INPUT:
        return io.BufferedReader(io.BytesIO(sys.stdin.buffer.read()), _HEAD_BYTES)
    if is_remote(path):
        return io.BufferedReader(io.BytesIO(expand_home(path).read_bytes()), _HEAD_BYTES)
    note_read(expand_home(path))
    return open(expand_home(path), "rb", _HEAD_BYTES)


def parse_json(
    text: str, path: PathLike, line: int | None = None, hook: ObjectHook | None = None
) -> Any:
    """The value of a file's text, or of its line number `line`."""
    where = f"{path}, line {line}" if line else f"{path}"
    try:
        # Not strict: a tab or line break typed inside a string has only one meaning.
        return json.JSONDecoder(object_hook=hook, strict=False).decode(text)
    except json.JSONDecodeError as error:
        ends_early = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        cure = "It ends too early: copy the file again." if ends_early else "Correct it there."
        if line and text.strip() in ("[", "{", "[{"):
            cure = "Write one whole JSON value on each line, with no list around them."
        elif line:
            cure += " Each line must hold one whole JSON value."
        raise InputError(
            f"{path}, line {line or error.lineno}, column {error.colno}: "
            f"not valid JSON ({error.msg.removesuffix(' at')}). {cure}"
        ) from None
    except RecursionError:
        raise InputError(f"{where}: the JSON is nested too deeply. Check the file.") from None
    except ValueError:
        raise InputError(f"{where}: a number has too many digits. Check the file.") from None
