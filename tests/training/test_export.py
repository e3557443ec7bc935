"""Every model and objective lowers for accelerators. None is at hand, so nothing runs on one."""

import re

import jax
import numpy as np
import pytest
from jax.extend.core import subjaxprs

from nwsil.algorithms.base import Groups
from nwsil.algorithms.rewards import score
from nwsil.training import devices
from nwsil.training.compilation import PRODUCTS
from tests.training import tiny

GAN = {"p__samples": 2, "p__rollouts": 1, "p__signal": "both", "precision": "bfloat16"}
STEPS = [
    ("captioning", "wsil-d", {"p__imitation__form": "summed", "transport__solver": "sinkhorn"}),
    ("captioning", "sil-i", {"model__kind": "top_down", "p__imitation__gated": True}),
    (
        "captioning",
        "smoothed",
        {"model__kind": "transformer", "p__loss": "tok-seq-cider-edit-refs"},
    ),
    ("translation", "smoothed", {"p__loss": "tok-seq-hamming-batch", "p__micro_batches": 2}),
    ("translation", "scst", {"model__kind": "transformer", "precision": "bfloat16"}),
    ("translation", "wsil-i", {"transport__masses": "idf"}),
    ("video", "mle", {"model__kind": "attention"}),
    ("text", "adversarial", GAN),
    ("synthetic", "mle", {"method": "seqgan"}),
    ("style", "autoencoder", {}),
    ("style", "sil-d", {"p__anchor_weight": 0.1}),
]


def equations(program):
    yield from program.eqns
    for inner in subjaxprs(program):
        yield from equations(inner)


@pytest.mark.parametrize(("task", "objective", "fields"), STEPS)
def test_a_step_lowers_for_tpu_and_cuda_as_one_32_bit_program(task, objective, fields, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    phase, shapes = tiny.phase(task, objective, shapes_only=True, **fields)
    state = phase.state_shapes(shapes)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state)
    arguments = *devices.replicate((state, phase.program.algorithm.tables)), phase.batches(0, 1)
    step = jax.jit(phase.advance)
    text = jax.export.export(step, platforms=["tpu", "cuda"])(*arguments).mlir_module()
    assert "callback" not in text and "f64>" not in text
    assert "all_reduce" in text
    assert ("lhs_precision_type = bf16" in text) == ("precision" in fields)

    program = step.trace(*arguments).jaxpr
    everything = list(equations(program.jaxpr))
    assert not [x for one in everything for x in one.outvars if "64" in str(x.aval.dtype)]
    products = [
        x for x in everything if x.primitive.name in ("dot_general", "conv_general_dilated")
    ]
    assert products and all(product.params["precision"] is not None for product in products)
    # Tables are arguments: as constants, the word vectors alone would be 100 times as long.
    assert max(map(len, re.findall(r"dense<[^>]*>", text))) < 5000


def test_rewards_and_transport_stay_in_float32_under_bfloat16():
    fields = {f"p__reward__{name}": 1.0 for name in ("bleu", "wasserstein", "nested_wasserstein")}
    phase, _ = tiny.phase("captioning", "wsil-d", shapes_only=True, **fields)
    references = phase.stream.batch(0).references
    with jax.default_matmul_precision(PRODUCTS["bfloat16"]):
        rewards = phase.program.algorithm.tables
        program = jax.make_jaxpr(score)(rewards, Groups(samples=references), references)
    products = [x for x in equations(program.jaxpr) if x.primitive.name == "dot_general"]
    assert {x.params["precision"] for x in products} == {(jax.lax.Precision.HIGHEST,) * 2}
