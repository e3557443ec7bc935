"""Users' rewards on text: plain Python with TRL's signature, which the loop calls on the host."""

import asyncio
import functools
import inspect
import math
import reprlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nwsil.algorithms.base import Batch, Groups, TextScores
from nwsil.errors import InputError
from nwsil.plugins import load_plugin, names_in, users_code
from nwsil.schema import added

Row = dict[str, Any]
"""For one completion, the value of each keyword."""
Columns = Callable[[Batch, int], Row]
"""From a batch and a row of it to that input's `prompts`, `references` and any further keyword."""

_FIELD = "reward.text_function"


@dataclass(frozen=True, kw_only=True)
class TextFunctionSettings:
    text_function: str = added("")
    text_weight: float = added(1.0, above=0)
    text_weights: str = added("")

    def __post_init__(self) -> None:
        try:
            weights = self.function_weights
        except ValueError:
            weights = {"": math.nan}
        if not all(map(math.isfinite, weights.values())):
            raise InputError(
                f"{{}}text_weights is {self.text_weights!r}. Give one number for each function of "
                "{}text_function, with commas between."
            )

    @property
    def function_weights(self) -> dict[str, float]:
        names = names_in(self.text_function)
        own = self.text_weights.split(",") if self.text_weights else ["1"] * len(names)
        return {x: self.text_weight * float(y) for x, y in zip(names, own, strict=True)}


class TextFunctions:
    """A phase's functions. As in TRL, None or NaN says that one does not apply to a completion."""

    def __init__(self, settings: TextFunctionSettings) -> None:
        self._weights = settings.function_weights
        self._functions = {name: load_plugin(name, _FIELD) for name in self._weights}

    def __call__(self, rows: list[Row]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The weighted sum, NaN where none applies; and each one's own, by its name in the log."""
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        # All are started before any is waited for, so that those that are `async` overlap.
        started = {name: self._start(name, columns) for name in self._functions}
        each = np.stack([_finished(name, started[name], len(rows)) for name in started])
        total = np.array(list(self._weights.values()), np.float32) @ np.nan_to_num(each)
        total[np.isnan(each).all(0)] = np.nan
        return total, dict(zip(self.labels, each, strict=True))

    @property
    def labels(self) -> list[str]:
        short = [name.rpartition(":")[2] for name in self._functions]
        names = short if len(set(short)) == len(short) else self._functions
        return [f"text_reward/{name}" for name in names]

    def _start(self, name: str, columns: dict[str, list]) -> Callable[[], Any]:
        """Calls one with the keywords that it takes. The result gives its rewards."""
        function = self._functions[name]
        with users_code(name, f"config.{_FIELD}"):
            taken = inspect.signature(function).parameters
            takes_all = any(one.kind is one.VAR_KEYWORD for one in taken.values())
            result = function(**{x: list(columns[x]) for x in columns if takes_all or x in taken})
        if inspect.iscoroutine(result):
            return asyncio.run_coroutine_threadsafe(result, _event_loop()).result
        return lambda: result


class RolloutScorer:
    """Calls the functions once for all the sentences of a batch."""

    def __init__(
        self, settings: TextFunctionSettings, detokenize: Callable, columns: Columns, example: Row
    ) -> None:
        """Tries them on one `example` of the columns, so that a fault shows early."""
        self._functions = TextFunctions(settings)
        self._detokenize = detokenize
        self._columns = columns
        text = next(iter(example["references"]), "A trial.")
        self._functions([with_completion(example, text, np.zeros(1, int))])

    def __call__(self, sentences: Groups, batch: Batch) -> TextScores:
        """Absent sentences have NaN."""
        groups = [group for group in sentences if group is not None]
        tokens, mask = (np.concatenate(parts, 1) for parts in zip(*groups, strict=True))
        present = mask.any(-1)
        rows = []
        for row, column in np.argwhere(present).tolist():
            ids = tokens[row, column][mask[row, column]]
            rows.append(with_completion(self._columns(batch, row), self._detokenize(ids), ids))

        def placed(values: np.ndarray | float) -> Groups:
            rewards = np.full(present.shape, np.nan, np.float32)
            rewards[present] = values
            return sentences.split(rewards)

        # A host may hold nothing but padding.
        total, each = (
            self._functions(rows) if rows else (0.0, dict.fromkeys(self._functions.labels, 0.0))
        )
        return TextScores(placed(total), {name: placed(each[name]).samples for name in each})


def with_completion(row: Row, text: str, ids: np.ndarray) -> Row:
    """As in TRL, a prompt of messages is answered by a list of one message."""
    is_chat = isinstance(row["prompts"], list)
    completion = [{"role": "assistant", "content": text}] if is_chat else text
    return row | {"completions": completion, "completion_ids": ids.tolist()}


def _finished(name: str, wait: Callable[[], Any], count: int) -> np.ndarray:
    with users_code(name, f"config.{_FIELD}"):
        result = wait()
    try:
        rewards = np.array([np.nan if x is None else x + 0 for x in result], np.float32)
    except (TypeError, ValueError):
        rewards = np.zeros(0, np.float32)
    if rewards.shape != (count,) or np.isinf(rewards).any():
        raise InputError(
            f"{name} gave {reprlib.repr(result)} for {count} completion(s). "
            "It must return a list with a finite number, or None, for each."
        )
    return rewards


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for the process's life, as a module's semaphore or client is bound to its first."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="nwsil-rewards", daemon=True).start()
    return loop
