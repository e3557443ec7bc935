"""How every command speaks to its user."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

from nwsil.errors import DivergedError, InputError


def exit_status(work: Callable[[], None]) -> int:
    """Does the work. Bad input gets one message and the status 2, and other failures 1."""
    try:
        with _messages_shown():
            work()
    except (InputError, DivergedError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


@contextlib.contextmanager
def _messages_shown() -> Iterator[None]:
    logger = logging.getLogger("nwsil")
    handlers, propagate, level = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax warns about its own defaults.
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


def show(text: str) -> None:
    """Prints even where the terminal's encoding lacks some of the letters."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
