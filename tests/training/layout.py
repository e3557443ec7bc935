"""Takes two steps of four objectives on the devices that it is given, and stores all of it.

python -m tests.training.layout OUT.npz [COORDINATOR PROCESSES ID]
"""

import contextlib
import gc
import sys

import jax
import numpy as np

from nwsil.training import devices, hosts
from tests.training import tiny

POLICY = {"p__samples": 2, "p__imitation__form": "summed", "p__imitation__first_rate": 1.0}
GAN = {"max_length": 14, "p__rollouts": 1, "p__signal": "rollouts", "p__imitation__pool_size": 16}
STEPS = {
    "mle": ("captioning", {}),
    "smoothed": ("captioning", {"p__loss": "tok-seq-hamming-batch"}),
    "wsil-d": ("captioning", POLICY | {"p__max_inputs": 6}),
    "adversarial": ("text", POLICY | GAN | {"method": "sil-d"}),
}


def take_steps():
    found = {}
    for objective, (task, fields) in STEPS.items():
        phase, parameters = tiny.phase(task, objective, p__batch_size=8, **fields)
        assert len(set(phase.stream.batch(0).target.lengths)) > 1
        placed = devices.replicate(
            (phase.initial_state(parameters), phase.program.algorithm.tables)
        )
        state, metrics = phase.advance(*placed, phase.batches(0, 2))
        state = devices.unreplicate(state)
        means = {name: pairs[:, 0] / np.maximum(pairs[:, 1], 1) for name, pairs in metrics.items()}
        for path, leaf in jax.tree.leaves_with_path({"state": state, "metrics": means}):
            found[f"{objective}{jax.tree_util.keystr(path)}"] = leaf
    return found


if __name__ == "__main__":
    gc.set_threshold(200_000, 50, 100)
    out, *cluster = sys.argv[1:]
    with contextlib.ExitStack() as stack:
        if cluster:
            address, count, own = cluster
            joined = hosts.Cluster(address, int(count), int(own))
            stack.enter_context(hosts.connected(joined))
        np.savez(out, **take_steps())
