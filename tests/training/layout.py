"""Takes two steps of several objectives on the devices that it is given, and stores all of it.

python -m tests.training.layout OUT.npz SHARDING [COORDINATOR PROCESSES ID]
"""

import contextlib
import gc
import sys

import jax
import numpy as np

from nwsil import devices
from nwsil.runs import hosts
from nwsil.training.phase import make_phase
from nwsil.training.run import initial_parameters_of
from tests.pretrained import ours
from tests.training import tiny

POLICY = {"p__samples": 2, "p__imitation__form": "summed", "p__imitation__first_rate": 1.0}
GAN = {"max_length": 14, "p__rollouts": 1, "p__signal": "rollouts", "p__imitation__pool_size": 16}
STEPS = {
    "mle": ("captioning", {}),
    "smoothed": ("captioning", {"p__loss": "tok-seq-hamming-batch"}),
    "wsil-d": ("captioning", POLICY | {"p__max_inputs": 6}),
    "adversarial": ("text", POLICY | GAN | {"method": "sil-d"}),
}
TUNED = {
    "full mle": ("t5", {"phases": "mle"}),
    "lora mle": ("llama", {"phases": "mle", "model.lora_rank": 4}),
    "full wsil": ("llama", {"phases": "wsil"}),
    "lora wsil": ("t5", {"phases": "wsil", "model.lora_rank": 4, "wsil.kl_weight": 0.1}),
}
SIZE = 7  # Four devices need a row of padding.


def phases(sharding):
    """Pretrained models are always sharded."""
    for objective, (task, fields) in STEPS.items():
        yield (
            objective,
            *tiny.phase(task, objective, p__batch_size=SIZE, sharding=sharding, **fields),
        )
    for label, (model, fields) in TUNED.items():
        name = fields["phases"]
        more = {f"{name}.batch_size": SIZE, "wsil.samples": 2, "wsil.sample_length": 24}
        more["max_length"] = 100
        task, run, settings = ours.loaded(model, fields | more | {"sharding": "fsdp"})
        yield label, make_phase(name, task, run, settings[name]), initial_parameters_of(task)[1](0)


def take_steps(sharding):
    found = {}
    for objective, phase, parameters in phases(sharding):
        assert len(set(phase.stream.batch(0).target.lengths)) > 1
        state, tables = tiny.placed(phase, parameters)
        state, first = phase.advance(state, tables, phase.batches(0, 1))
        for path, leaf in jax.tree.leaves_with_path({"state": tiny.whole(state)}):
            if ".nu" in (name := jax.tree_util.keystr(path)):
                found[f"after one step of {objective}{name}"] = leaf
        state, second = phase.advance(state, tables, phase.batches(1, 1))
        metrics = {name: np.concatenate([first[name], second[name]]) for name in first}
        found[f"bytes of {objective}"] = devices.bytes_on_first((state, phase.pipeline.base))
        state = tiny.whole(state)
        means = {name: pairs[:, 0] / np.maximum(pairs[:, 1], 1) for name, pairs in metrics.items()}
        for path, leaf in jax.tree.leaves_with_path({"state": state, "metrics": means}):
            found[f"{objective}{jax.tree_util.keystr(path)}"] = leaf
    return found


if __name__ == "__main__":
    gc.set_threshold(200_000, 50, 100)
    out, sharding, *cluster = sys.argv[1:]
    with contextlib.ExitStack() as stack:
        if cluster:
            address, count, own = cluster
            joined = hosts.Cluster(address, int(count), int(own))
            stack.enter_context(hosts.connected(joined))
        np.savez(out, **take_steps(sharding))
