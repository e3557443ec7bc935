"""A CPU's cores as JAX devices. It is a setting of the process, so only a command may make it.

XLA divides each small operation between its threads, which gains a small model little. Devices
divide the batch instead, and meet once in a step.
"""

import math
import os
from collections.abc import Iterable
from dataclasses import replace

import jax

from nwsil.algorithms.settings import PhaseSettings
from nwsil.training.compilation import add_xla_flags
from nwsil.training.settings import RunSettings

# Every device reads and exchanges all the weights, so a wider model needs more rows on each.
_FEWEST_ROWS, _UNITS_PER_ROW = 2, 32
# XLA ends the process if one device waits 40 s for another, as it may when a laptop sleeps.
_PATIENCE = {
    f"--xla_cpu_collective_{name}timeout_seconds": str(30 * 24 * 3600)
    for name in ("call_warn_stuck_", "call_terminate_", "")
}


def usable_cores() -> int:
    """Within the process's affinity, and any container's quota."""
    import joblib

    return joblib.cpu_count()


def device_count(cores: int, run: RunSettings, phases: Iterable[PhaseSettings]) -> int:
    """The most that divide every batch evenly.

    A pretrained model gets one. Its products are large enough for threads, and its decoding is
    bound by reading the weights, which every device would do again.
    """
    if getattr(run, "pretrained", None):
        return 1
    rows = math.gcd(*(phase.batch_size // phase.micro_batches or 1 for phase in phases))
    share = max(_FEWEST_ROWS, run.model.hidden_size // _UNITS_PER_ROW)  # type: ignore[attr-defined]
    most = max(min(cores, rows // share), 1)
    return max(count for count in range(1, most + 1) if rows % count == 0)


def use_cores(run: RunSettings, phases: Iterable[PhaseSettings]) -> RunSettings:
    """Call it before JAX has a backend. It leaves any number of devices that the user set."""
    cores = usable_cores()
    os.environ.setdefault("PJRT_NPROC", str(cores))  # XLA's own count of threads knows no quota.
    is_set = jax.config.jax_num_cpu_devices >= 0  # type: ignore[attr-defined]
    if is_set or "device_count" in os.environ.get("XLA_FLAGS", ""):
        return run
    if (count := device_count(cores, run, phases)) == 1:
        return run
    add_xla_flags(_PATIENCE)
    jax.config.update("jax_num_cpu_devices", count)
    if run.sharding != "auto" or jax.default_backend() != "cpu":
        return run
    return replace(run, sharding="fsdp")  # Or each device would run the whole optimiser.
