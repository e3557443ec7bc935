"""A user's reward on text: plain Python with TRL's signature, which the loop calls on the host."""

import asyncio
import inspect
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nwsil.algorithms.base import Batch, Groups
from nwsil.errors import InputError
from nwsil.plugins import load_plugin, users_code
from nwsil.schema import added

Columns = Callable[[Batch, int], dict[str, Any]]
"""From a batch and a row of it to that input's `prompts`, `references` and any further keyword."""


@dataclass(frozen=True, kw_only=True)
class TextFunctionSettings:
    text_function: str = added("")
    text_weight: float = added(1.0, above=0)


class TextFunction:
    """The user's function `name`, which is called once for all the sentences of a batch."""

    def __init__(
        self, name: str, detokenize: Callable, columns: Columns, example: dict[str, Any]
    ) -> None:
        """Tries the function on one `example` of the columns, so that a fault shows early."""
        self._name = name
        self._function = load_plugin(name, "reward.text_function")
        self._detokenize = detokenize
        self._columns = columns
        trial = example | {"completions": example["references"][0], "completion_ids": [0]}
        text_rewards(name, [trial], self._function)

    def __call__(self, sentences: Groups, batch: Batch) -> Groups:
        """Groups of `[batch, count]` rewards, with 0 for absent sentences."""
        groups = [group for group in sentences if group is not None]
        tokens, mask = (np.concatenate(parts, 1) for parts in zip(*groups, strict=True))
        present = mask.any(-1)
        rows = []
        for row, column in np.argwhere(present).tolist():
            ids = tokens[row, column][mask[row, column]]
            own = {"completions": self._detokenize(ids), "completion_ids": ids.tolist()}
            rows.append(self._columns(batch, row) | own)
        rewards = np.zeros(present.shape, np.float32)
        if rows:  # A host may hold nothing but padding.
            rewards[present] = text_rewards(self._name, rows, self._function)
        return sentences.split(rewards)


def text_rewards(
    name: str, rows: list[dict[str, Any]], function: Callable | None = None
) -> np.ndarray:
    """What the plugin `name`, perhaps loaded as `function`, gives for each of `rows`."""
    function = function or load_plugin(name, "reward.text_function")
    with users_code(name, "config.reward.text_function"):
        result = function(**{column: [row[column] for row in rows] for column in rows[0]})
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
    try:
        # As in TRL, None says that the reward does not apply to a completion.
        rewards = np.array([0 if x is None else x + 0 for x in result], np.float32)
    except (TypeError, ValueError):
        rewards = np.zeros(0, np.float32)
    if rewards.shape != (len(rows),) or not np.isfinite(rewards).all():
        raise InputError(
            f"{name} gave {reprlib.repr(result)} for {len(rows)} completion(s). "
            "It must return a list with a finite number, or None, for each."
        )
    return rewards
