"""Every objective gives one device's update on two that share its state and pad its batch."""

from functools import partial

import jax
import numpy as np

from nwsil import devices
from nwsil.training.step import initial_state, train_step
from tests.training import tiny
from tests.training.cases import each_case


@each_case()
def test_rows_of_padding_and_shards_change_no_update(task, objective, fields, rollouts):
    # So small a rate that rounding cannot change the second step's samples.
    fields = fields | {"p__batch_size": 3, "p__learning_rate": 1e-9, "sharding": "fsdp"}
    phase, parameters = tiny.phase(task, objective, **fields)
    assert devices.count() == 2 and phase.padded_size == 4 and phase.pipeline.is_sharded
    state, found_log = phase.advance(*tiny.placed(phase, parameters), phase.batches(0, 2))
    found = tiny.whole(state)

    step = tiny.on_one_device(partial(train_step, phase.program, phase.hyperparameters))
    expected = jax.jit(partial(initial_state, phase.program, phase.stream.inputs))(parameters)
    for number in range(2):
        expected, log = step(expected, phase.program.algorithm.tables, phase.stream.batch(number))
        assert log.keys() == found_log.keys()
        for name, (total, count) in log.items():
            sums = found_log[name][number]
            means = sums[0] / max(sums[1], 1), total / max(count, 1)
            np.testing.assert_allclose(*means, rtol=1e-3, atol=1e-5, err_msg=name)
    leaves = zip(jax.tree.leaves_with_path(expected), jax.tree.leaves(found), strict=True)
    for (path, wanted), leaf in leaves:
        scale = np.abs(np.asarray(wanted)[np.isfinite(wanted)]).max(initial=0)
        tolerance = 1e-3 * scale + 1e-7 if leaf.dtype.kind == "f" else 0
        np.testing.assert_allclose(leaf, wanted, 0, tolerance, err_msg=jax.tree_util.keystr(path))
