"""The logger, and the errors that the command line prints as one message, with no traceback."""

import contextlib
import logging
import os
import re
import traceback
from collections.abc import Iterator
from typing import TextIO

logger = logging.getLogger("nwsil")
_CODES = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


class InputError(ValueError):
    """A file or setting cannot be used. The message names it and says what to do."""


class HostError(ConnectionError):
    """Another process of the run is gone."""


class StorageError(Exception):
    """A request to a bucket failed. It is no `OSError`, which some callers take for damage."""


class DivergedError(ArithmeticError):
    """Training produced a value that is not finite."""


def printable(text: str) -> str:
    """With its line breaks and indents, but no other code that a terminal would obey."""
    return _CODES.sub("\ufffd", text)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextlib.contextmanager
def messages_shown(stream: TextIO) -> Iterator[None]:
    """Sends the log to `stream` alone, for a while."""
    orbax = logging.getLogger("absl")
    before = logger.handlers, logger.propagate, logger.level, orbax.level
    logger.handlers = [logging.StreamHandler(stream)]
    logger.handlers[0].setFormatter(_Printable())
    logger.propagate = False
    logger.setLevel(logging.INFO)
    orbax.setLevel(logging.ERROR)  # Orbax warns about its own defaults.
    try:
        yield
    finally:
        logger.handlers, logger.propagate, level, orbax_level = before
        logger.setLevel(level)
        orbax.setLevel(orbax_level)


@contextlib.contextmanager
def messages_kept() -> Iterator[list[tuple[int, str]]]:
    """The log's levels and messages, which are not shown meanwhile."""
    kept: list[tuple[int, str]] = []

    def keep(record: logging.LogRecord) -> bool:
        kept.append((record.levelno, record.getMessage()))
        return False

    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addFilter(keep)
    try:
        yield kept
    finally:
        logger.removeFilter(keep)
        logger.setLevel(level)


@contextlib.contextmanager
def intact(place: object) -> Iterator[None]:
    """Around code that trusts the form of nwsil's own files."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, IndexError, ValueError, OverflowError) as error:
        raise InputError(
            f"A file of {place} is not as nwsil wrote it ({error!r}). "
            "Repeat the command that made it."
        ) from None


def failing_place(error: Exception, path: str) -> str:
    """`path` and the last of its lines that `error` passed through, or else nothing."""
    frames, whole = traceback.extract_tb(error.__traceback__), os.path.abspath(path)
    lines = [at.lineno for at in frames if os.path.abspath(at.filename) == whole]
    return f"{path}, line {lines[-1]}" if lines else ""
