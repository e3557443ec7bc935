import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nwsil import ImitationSchedule

STEPS = 120_000


@jax.jit
def _run(schedule):
    return jax.lax.scan(lambda s, _: (s.advance(), (s.imitates, s.rate)), schedule, length=STEPS)[1]


def run(**settings):
    return jax.device_get(_run(ImitationSchedule.start(**settings)))


def spelt(imitates):
    return "".join("I" if flag else "R" for flag in imitates)


def test_it_goes_from_one_in_ten_to_one_in_one():
    imitates, rates = run(ramp_steps=4000)
    assert spelt(imitates[:33]) == ("R" * 10 + "I") * 3
    assert spelt(imitates[4000:4100]) in ("RI" * 50, "IR" * 50)
    expected = np.interp(np.arange(STEPS), [0, 4000], [0.1, 1])
    assert_allclose(rates, expected, atol=1e-4)
    # A rate of r imitations to one RL update makes r / (1 + r) of all updates imitate.
    assert_allclose(np.cumsum(imitates)[:5000], np.cumsum(expected / (1 + expected))[:5000], atol=2)


@pytest.mark.parametrize(
    ("ramp_steps", "first_rate"), [(100_000, 0.1), (10**7, 0.1), (10**6, 0.99)]
)
def test_a_long_ramp_keeps_its_slope(ramp_steps, first_rate):
    _, rates = run(ramp_steps=ramp_steps, first_rate=first_rate)
    assert_allclose(rates, np.interp(np.arange(STEPS), [0, ramp_steps], [first_rate, 1]), atol=1e-5)


@pytest.mark.parametrize(
    ("rate", "pattern"), [(0.0, "R"), (0.1, "R" * 10 + "I"), (1 / 3, "RRRI"), (2.0, "RII")]
)
def test_a_fixed_rate_repeats_its_pattern(rate, pattern):
    imitates, _ = run(ramp_steps=1, first_rate=rate, last_rate=rate)
    assert spelt(imitates[: 100 * len(pattern)]) == 100 * pattern


@pytest.mark.parametrize("settings", [{"ramp_steps": 0}, {"first_rate": -0.1}, {"last_rate": 0.05}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ValueError, match="A schedule needs"):
        ImitationSchedule.start(**{"ramp_steps": 10} | settings)
