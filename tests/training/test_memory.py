"""What XLA's analysis says that a dense step keeps. It counts bytes, and runs nothing."""

import pytest

from benchmarks.large_model import MODELS, analysed

# So many weights for each token that any copy of them stands out from the activations.
DEEP = MODELS["llama-3-8b"] | {"vocab_size": 1000, "num_hidden_layers": 64}
DEEP |= {"hidden_size": 16_384, "intermediate_size": 65_536}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_gradient_keeps_no_copy_of_a_bfloat16_base(precision):
    state, needed = analysed(DEEP, lora=True, sharded=False, precision=precision)
    assert needed < 1.5 * state


def test_a_sharded_step_never_holds_all_layers():
    whole, _ = analysed(DEEP, lora=True, sharded=False, precision="float32")
    state, needed = analysed(DEEP, lora=True, sharded=True, precision="float32")
    assert state == pytest.approx(whole / 2, rel=0.01) and needed < 0.65 * whole
