"""How every command speaks to its user."""

import os
import sys
from collections.abc import Callable, Sequence

from nwsil.errors import DivergedError, InputError, StorageError, messages_shown, printable


def exit_status(work: Callable[[], None], stopped: str = "Stopped.") -> int:
    """Does the work. Bad input gets one message and the status 2, and other failures 1."""
    try:
        with messages_shown(sys.stderr):
            work()
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, DivergedError, StorageError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print(f"\n{stopped}", file=sys.stderr)
        return 130
    return 0


def show(text: str) -> None:
    """Prints even where the terminal's encoding lacks some of the letters. It obeys no code."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def emit(text: str) -> None:
    """Prints data, which is UTF-8 in a file or a pipe whatever the locale."""
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        return show(text.removesuffix("\n"))
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode("utf-8"))
    sys.stdout.buffer.flush()


def check_spared(inputs: Sequence[os.PathLike], *outputs: str | None) -> None:
    for output in filter(None, outputs):
        if os.path.realpath(os.path.expanduser(output)) in map(os.path.realpath, map(str, inputs)):
            raise InputError(f"Writing {output} would replace an input. Choose another file.")
