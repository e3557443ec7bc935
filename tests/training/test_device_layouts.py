"""One global batch gives one update, however it is dealt out."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.training import tiny
from tests.training.layout import STEPS, TUNED


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    plans = {
        "one": [1, "replicated"],
        "four": [4, "fsdp"],
        "first": [2, "replicated", address, "2", "0"],
        "second": [2, "replicated", address, "2", "1"],
    }
    running = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.layout", folder / name, *cluster],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(count)},
        )
        for name, (count, *cluster) in plans.items()
    ]
    assert [process.wait(900) for process in running] == [0] * len(plans)
    return {name: dict(np.load(folder / f"{name}.npz")) for name in plans}


@pytest.mark.parametrize("objective", [*STEPS, *TUNED])
@pytest.mark.parametrize("layout", ["four", "first"])
def test_four_devices_and_two_hosts_of_two_train_as_one_device_does(layouts, layout, objective):
    for name, expected in layouts["one"].items():
        if name.startswith(objective):
            found = layouts[layout][name]
            if ".parameters" in name:
                owner = "discriminator_optimizer" if "['critic']" in name else "optimizer"
                moment = name.replace("parameters", f"{owner}[1][0].nu")
                steps = (layouts["one"][x] for x in (f"after one step of {moment}", moment))
                known = ~np.any(list(map(tiny.is_rounding, steps)), 0)
                np.testing.assert_allclose(found[known], expected[known], atol=1e-4, err_msg=name)
            else:
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                tolerance = 0 if expected.dtype.kind != "f" else 1e-3 * scale + 1e-7
                if "residual" in name:  # That of a converged plan is itself mere rounding.
                    tolerance += 1e-6
                np.testing.assert_allclose(found, expected, 0, tolerance, err_msg=name)


def test_both_hosts_hold_the_same_parameters_and_buffers(layouts):
    assert (layouts["first"]["wsil-d['state'].algorithm.buffer.lengths"] > 0).sum() > 12
    assert layouts["first"]["adversarial['state'].algorithm.imitation.pool.lengths"].all()
    for name, array in layouts["first"].items():
        np.testing.assert_array_equal(array, layouts["second"][name], err_msg=name)


@pytest.mark.parametrize("objective", ["full mle", "lora mle"])
def test_each_of_four_devices_holds_about_a_quarter_of_the_state(layouts, objective):
    whole = layouts["one"][f"bytes of {objective}"]
    for layout in ("four", "first"):
        assert 0.25 <= layouts[layout][f"bytes of {objective}"] / whole < 0.28
