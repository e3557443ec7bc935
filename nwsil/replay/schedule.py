"""When to imitate: once per ten RL updates at first, rising to once per one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class ImitationSchedule(NamedTuple):
    """Each RL update earns `rate` credit, and an imitation update spends 1.

    Attributes:
      first_rate: imitation updates per RL update, at the start.
      last_rate: where the rate stops rising.
      slope: its rise per update.
      updates: how many have been made, of either kind.
      credit: what has been earned and not spent.

    >>> schedule, kinds = ImitationSchedule.start(first_rate=0.5, last_rate=0.5, ramp_steps=1), ""
    >>> for _ in range(6):
    ...     kinds += "I" if schedule.imitates else "R"
    ...     schedule = schedule.advance()
    >>> kinds
    'RRIRRI'
    """

    first_rate: Array
    last_rate: Array
    slope: Array
    updates: Array
    credit: Array

    @classmethod
    def start(
        cls, *, ramp_steps: int, first_rate: float = 0.1, last_rate: float = 1.0
    ) -> "ImitationSchedule":
        """A rate that rises linearly over `ramp_steps` updates of either kind."""
        if ramp_steps < 1 or not 0 <= first_rate <= last_rate:
            raise ValueError("A schedule needs ramp_steps >= 1 and 0 <= first_rate <= last_rate.")
        first, last = jnp.float32(first_rate), jnp.float32(last_rate)
        slope = jnp.float32((last_rate - first_rate) / ramp_steps)
        return cls(first, last, slope, jnp.int32(0), jnp.float32(0))

    @property
    def rate(self) -> Array:
        """Imitation updates per RL update, now."""
        # Not a running sum: in float32 the slope of a long ramp would be rounded away.
        return jnp.minimum(self.first_rate + self.slope * self.updates, self.last_rate)

    @property
    def imitates(self) -> Array:
        """Whether the coming update is an imitation update."""
        return self.credit >= 1 - 1e-4  # Ten tenths must make one, whatever the rounding.

    def advance(self) -> "ImitationSchedule":
        return self._replace(
            updates=self.updates + 1,
            credit=self.credit + jnp.where(self.imitates, -1, self.rate),
        )
