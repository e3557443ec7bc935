"""When to imitate: once per ten RL updates at first, rising to once per one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class ImitationSchedule(NamedTuple):
    """Each RL update earns `rate` credit, and an imitation update spends 1.

    Attributes:
      rate: imitation updates per RL update.
      last_rate: where the rate stops rising.
      slope: its rise per update.
      credit: what has been earned and not spent.

    >>> schedule, kinds = ImitationSchedule.start(first_rate=0.5, last_rate=0.5, ramp_steps=1), ""
    >>> for _ in range(6):
    ...     kinds += "I" if schedule.imitates else "R"
    ...     schedule = schedule.advance()
    >>> kinds
    'RRIRRI'
    """

    rate: Array
    last_rate: Array
    slope: Array
    credit: Array

    @classmethod
    def start(
        cls, *, ramp_steps: int, first_rate: float = 0.1, last_rate: float = 1.0
    ) -> "ImitationSchedule":
        """A rate that rises linearly over `ramp_steps` updates of either kind."""
        if ramp_steps < 1 or not 0 <= first_rate <= last_rate:
            raise ValueError("A schedule needs ramp_steps >= 1 and 0 <= first_rate <= last_rate.")
        values = first_rate, last_rate, (last_rate - first_rate) / ramp_steps, 0
        return cls(*(jnp.float32(value) for value in values))

    @property
    def imitates(self) -> Array:
        """Whether the coming update is an imitation update."""
        return self.credit >= 1 - 1e-4  # Ten tenths must make one, whatever the rounding.

    def advance(self) -> "ImitationSchedule":
        return self._replace(
            rate=jnp.minimum(self.rate + self.slope, self.last_rate),
            credit=self.credit + jnp.where(self.imitates, -1, self.rate),
        )
