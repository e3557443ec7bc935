import bz2
import errno
import gzip
import lzma
import os

import pytest

from nwsil.data.io.files import cache_dir, read_json, read_json_lines, read_lines
from nwsil.data.io.storage import write_atomically
from tests.data.samples import refusal

LINES = ["a café by the sea", "", "a \U0001f415 runs"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sample.txt"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_lines_are_the_same_however_they_were_saved(path, encoding, ending, pack):
    lines = ["the first line is long enough to tell the encoding", *LINES]
    path.write_bytes(pack(ending.join(lines).encode(encoding)))
    assert list(read_lines(path)) == lines


@pytest.mark.parametrize("line", [1, 2, 1024, 1025, 1026, 30_000])
def test_a_bad_byte_is_named_by_its_line_wherever_the_blocks_end(path, line):
    lines = ["caf\u00e9 1".encode()] * 30_000
    lines[line - 1] = b"caf\xe9 1"
    path.write_bytes(b"\n".join(lines))
    assert f"line {line}: these bytes are not UTF-8" in refusal(list, read_lines(path))
    repaired = list(read_lines(path, repair=True))
    assert repaired.pop(line - 1) == "caf\ufffd 1" and set(repaired) == {"caf\u00e9 1"}


def test_only_a_line_feed_ends_a_line(path):
    path.write_bytes("a\u2028b\x85c\rd\ne\n".encode())
    assert list(read_lines(path)) == ["a\u2028b\x85c\rd", "e"]


def test_joined_files_lose_every_byte_order_mark(path):
    path.write_bytes("1\n\n".encode("utf-8-sig") + "2\n".encode("utf-8-sig"))
    assert list(read_json_lines(path)) == [1, 2]


@pytest.mark.parametrize("read", [read_json, lambda path: list(read_json_lines(path))])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'\n\n"caf\xe9"', "line 3: these bytes are not UTF-8"),
        (b'\n\n"a\0"', "line 3: these bytes are not UTF-8"),
        (b'\n{"a": 1,, "b": 2}', "line 2, column 9: not valid JSON"),
        (b'{"a": "b', "ends too early"),
        (b'{"a": [1,', "ends too early"),
        (gzip.compress(b"[1, 2, 3]")[:-6], "truncated or damaged"),
        (bz2.compress(b"1"), "archive, unpack it"),
        (lzma.compress(b"1"), "archive, unpack it"),
        (b"[" * 200_000, "nested too deeply"),
        (b"1" * 5000, "too many digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_content_is_named(path, read, content, expected):
    path.write_bytes(content)
    message = refusal(read, path)
    assert str(path) in message and expected in message


def test_an_indented_list_is_not_mistaken_for_truncated_json_lines(path):
    path.write_text('[\n {"id": 1}\n]\n')
    message = refusal(list, read_json_lines(path))
    assert "no list around" in message and "too early" not in message


def test_missing_and_empty_files_and_folders(path):
    assert "does not exist" in refusal(read_json, path)
    assert "is a folder" in refusal(read_json, path.parent)
    path.write_text(" \n")
    assert "is empty" in refusal(read_json, path)


def test_writing_creates_folders_and_replaces(tmp_path):
    path = tmp_path / "new" / "file"
    for text in ("a longer old text", "café"):
        write_atomically(path, text)
    assert path.read_bytes() == b"caf\xc3\xa9"
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_leaves_only_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in refusal(write_atomically, path, "new")
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_the_cache_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("NWSIL_CACHE", "~/mine")
    assert cache_dir() == tmp_path / "mine"
    monkeypatch.delenv("NWSIL_CACHE")
    assert cache_dir() == tmp_path / "xdg" / "nwsil"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_dir() == tmp_path / ".cache" / "nwsil"
