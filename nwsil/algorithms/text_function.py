"""A user's reward on text: plain Python with TRL's signature, which the step calls on the host."""

import asyncio
import inspect
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nwsil.arrays import PyTree, Sequences, take_rows
from nwsil.errors import InputError
from nwsil.host_call import on_host
from nwsil.plugins import load_plugin, users_code
from nwsil.schema import added

Columns = Callable[[PyTree], dict[str, Any]]
"""From one input's arrays to its `prompts`, `references` and any further keyword's value."""


@dataclass(frozen=True, kw_only=True)
class TextFunctionSettings:
    text_function: str = added("")
    text_weight: float = added(1.0, above=0)


class TextFunction:
    def __init__(
        self, settings: TextFunctionSettings, detokenize: Callable, columns: Columns, first: PyTree
    ) -> None:
        """It is tried on the input `first`, so that a fault shows before any training."""
        self._name, self.weight = settings.text_function, settings.text_weight
        self._function = load_plugin(self._name, "reward.text_function")
        self._detokenize, self._columns = detokenize, columns
        row = columns(first)
        self._rewards([row | {"completions": row["references"][0], "completion_ids": [0]}])

    def __call__(self, sentences: Sequences, inputs: PyTree) -> Array:
        """`[batch, count]` rewards, and 0 for absent sentences."""
        shape = jax.ShapeDtypeStruct(sentences.present.shape, jnp.float32)
        return on_host(self._on_host, shape, sentences, inputs)

    def _on_host(self, sentences: Sequences, inputs: PyTree) -> np.ndarray:
        present, rows = np.asarray(sentences.present), []
        for place in np.argwhere(present).tolist():
            tokens, mask = take_rows(sentences, tuple(place))
            own = {
                "completions": self._detokenize(tokens[mask]),
                "completion_ids": tokens[mask].tolist(),
            }
            rows.append(self._columns(take_rows(inputs, place[0])) | own)
        rewards = np.zeros(present.shape, np.float32)
        rewards[present] = self._rewards(rows)
        return rewards

    def _rewards(self, rows: list[dict[str, Any]]) -> np.ndarray:
        return text_rewards(self._name, rows, self._function)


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
