"""Progress with the time left: a bar on a terminal, and elsewhere a line now and then."""

import sys
from collections.abc import Mapping
from time import monotonic

from tqdm import tqdm

from nwsil.errors import logger, printable

_SECONDS_BETWEEN_LINES = 30.0


class ProgressBar:
    """Work that ends quickly shows nothing, unless it `stays` on a terminal."""

    def __init__(
        self, name: str, total: int, unit: str, *, done: int = 0, stays: bool = False, shown: bool
    ) -> None:
        self._bar = tqdm(
            desc=name,
            total=total,
            initial=done,
            unit=unit,
            leave=stays,
            delay=0 if stays else 2,
            disable=None if shown else True,
        )
        self._name, self._total, self._unit = name, total, unit
        self._done = done
        self._writes_lines = shown and self._bar.disable
        self._last_line = monotonic()
        # The pace is measured from the end of the first piece of work, which compiles.
        self._first: tuple[float, int] | None = None
        self._values = ""

    def advance(self, count: int) -> None:
        self._bar.update(count)
        self._done += count
        now = monotonic()
        self._first = then, done_then = self._first or (now, self._done)
        is_due = now - self._last_line >= _SECONDS_BETWEEN_LINES
        if self._writes_lines and is_due and done_then < self._done < self._total:
            left = (now - then) * (self._total - self._done) / (self._done - done_then)
            share = f"{self._done:,}/{self._total:,} {self._unit}s"
            logger.info("%s: %s, %s left%s.", self._name, share, _duration(left), self._values)
            self._last_line = now

    def note(self, values: Mapping[str, float]) -> None:
        self._bar.set_postfix(values)
        self._values = "".join(f", {name} {value:.3g}" for name, value in values.items())

    def write(self, text: str, *, is_warning: bool = False) -> None:
        self._bar.write(printable(text), sys.stderr if is_warning else sys.stdout)
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()


def _duration(seconds: float) -> str:
    """
    >>> _duration(41.6), _duration(600), _duration(9000)
    ('42 s', '10 min', '2.5 h')
    """
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
