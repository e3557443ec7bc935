"""Several processes in one run. All read the workdir, and the first alone writes it."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from nwsil import devices
from nwsil.data.io.files import digest_of
from nwsil.errors import HostError, InputError, logger

_HEARTBEAT_SECONDS = 60
_SHUTDOWN_SECONDS = 15
_RESUME = "The same command on all hosts resumes from the last checkpoint."
_LOST_CONTACT = ("gloo", "nccl", "coordination", "connection", "unavailable")


class Cluster(NamedTuple):
    """Without a `coordinator`, JAX asks the TPU pod, Slurm or Open MPI."""

    coordinator: str | None = None
    processes: int | None = None
    process_id: int | None = None


@contextlib.contextmanager
def connected(cluster: Cluster) -> Iterator[None]:
    """Joins the other hosts. Losing one of them becomes a `HostError`."""
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    options: dict[str, Any] = {}
    if cluster.coordinator:
        options["cluster_detection_method"] = "deactivate"
        if cluster.coordinator.startswith(("127.", "localhost:")):
            options["coordinator_bind_address"] = cluster.coordinator
    try:
        jax.distributed.initialize(
            *cluster,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_SHUTDOWN_SECONDS,
            **options,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the other hosts: {error} Outside a TPU pod and Slurm, give "
            "--coordinator, --processes and --process-id."
        ) from None
    if jax.device_count() != jax.process_count() * jax.local_device_count():
        raise InputError("The hosts have different numbers of devices. Give all equally many.")
    if not is_first():
        logger.setLevel(logging.ERROR)
    try:
        wait()  # Before loading data: a CPU's first collective times out after 30 s.
        yield
        wait()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if isinstance(error, InputError) or not any(x in str(error).lower() for x in _LOST_CONTACT):
            raise
        raise HostError(
            f"Host {jax.process_index()} lost contact with another. {_RESUME}"
        ) from None


def is_first() -> bool:
    return jax.process_index() == 0


def wait() -> None:
    devices.of_every_host(np.int32(0))


def on_first(work: Callable[[], object]) -> None:
    """The other hosts wait for the first, and stop if it fails."""
    try:
        if is_first():
            work()
    except Exception:
        devices.of_every_host(np.int32(1))
        raise
    if devices.of_every_host(np.int32(0)).any():
        raise InputError("The first host has stopped. Its output gives the reason.")


def of_first(decision: bool) -> bool:
    """The first host's decision, so that all hosts take the same branch."""
    return bool(devices.of_every_host(np.int32(decision))[0])


def check_alike(value: Any, what: str, cure: str) -> None:
    digests = devices.of_every_host(np.frombuffer(bytes.fromhex(digest_of(value)), np.int32))
    if len(others := np.flatnonzero((digests != digests[0]).any(1))):
        raise InputError(f"Hosts 0 and {others[0]} have different {what}. {cure}")
