"""The memory of a phase's step, from shapes alone, and the refusal of one that cannot fit."""

from functools import partial
from typing import Any

import jax
import numpy as np

from nwsil import devices
from nwsil.arrays import PyTree
from nwsil.errors import InputError
from nwsil.training import memory
from nwsil.training.phase import Phase
from nwsil.training.settings import RunSettings
from nwsil.training.step import Written, roll_out_step, train_steps

_TRIED_BATCHES = 50
_SMALL_SHARE = 0.15  # Of a device. A smaller model is spared compiling its steps twice.


def check_fit(phase: Phase, run: RunSettings) -> None:
    """Refuses a phase whose step needs more than a device has. It reads no weights."""
    pipeline = phase.pipeline
    limit = memory.device_bytes()
    if (
        not limit
        or memory.replica_bytes(pipeline.whole_shapes, pipeline.whole_base) < _SMALL_SHARE * limit
    ):
        return
    steps = range(min(_TRIED_BATCHES, phase.program.settings.steps))
    largest = max(
        steps, key=lambda step: sum(map(np.size, jax.tree.leaves(phase.local_batch(step))))
    )
    needed = step_bytes(phase, largest)
    if needed > limit:
        raise InputError(
            f"A step of phase {phase.name} needs {needed / 1e9:.1f} GB on each device, and JAX has "
            f"{limit / 1e9:.1f} GB there. These would help: {'; '.join(_cures(phase, run))}."
        )


def step_bytes(phase: Phase, step: int = 0) -> int:
    """What one device needs for a step, by XLA's analysis, with any best parameters beside it."""
    programs = traced_programs(phase, step)
    needed = max(memory.program_bytes(program.lower().compile()) for program in programs)
    if phase.pipeline.is_sharded:  # Else the host keeps them.
        needed += memory.replica_bytes(None, phase.pipeline.whole_shapes) // devices.count()
    return needed


def traced_programs(phase: Phase, step: int = 0) -> list[Any]:
    """The one or two programs of that step, traced on the shapes of their arguments."""
    pipeline = phase.pipeline
    state = devices.placed_shapes(phase.state_shapes(pipeline.shapes))
    tables = devices.placed_shapes(phase.program.algorithm.tables)
    call = phase.call([phase.local_batch(step)], devices.placed_shapes(pipeline.base_shapes))
    programs = []
    if phase.program.algorithm.read_text:
        first = phase.mode.applied(partial(roll_out_step, phase.program))
        programs.append(devices.traced(first, state, tables, call))
        call = call._replace(written=_written_shapes(phase, programs[0].out_info))
    last = phase.mode.applied(partial(train_steps, phase.program))
    return [*programs, devices.traced(last, state, tables, call, donate_first=True)]


def _written_shapes(phase: Phase, results: PyTree) -> Written:
    """Rollouts without a token have text of the right shapes, and call no user's function."""
    read_text = phase.program.algorithm.read_text
    assert read_text is not None
    rollouts, batch = jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), results)
    return devices.placed_shapes(Written(rollouts, read_text(rollouts, batch)))


def _cures(phase: Phase, run: RunSettings) -> list[str]:
    pretrained = getattr(run, "pretrained", None)
    rows = phase.padded_size // devices.count()
    useful = {
        "config.sharding=fsdp": devices.count() > 1 and not phase.pipeline.is_sharded,
        "config.model.lora_rank=16": pretrained and not pretrained.lora_rank,
        "config.model.base_dtype=bfloat16, with LoRA": pretrained
        and pretrained.base_dtype == "float32",
        "config.model.rematerialise=true": pretrained and not pretrained.rematerialise,
        f"config.{phase.name}.micro_batches={rows}": phase.program.settings.micro_batches < rows,
        "a lower config.max_length": True,
        "more devices, or larger ones": True,
    }
    return [cure for cure, helps in useful.items() if helps]
