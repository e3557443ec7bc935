"""Every model and objective lowers for accelerators. None is at hand, so nothing runs on one."""

import math
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

from nwsil.algorithms.base import Groups
from nwsil.algorithms.rewards import score
from nwsil.config import check_config, load_config
from nwsil.config_files import shipped_configs
from nwsil.models.attention import dot_product_attention
from nwsil.tasks.registry import load_sized
from nwsil.training.compilation import Mode
from nwsil.training.fit import traced_programs
from nwsil.training.phase import make_phase
from tests.pretrained import ours
from tests.training import tiny
from tests.training.cases import each_case, equations


def turns(program):
    """How many loop turns run one after another. A rollout's loop counts as one."""
    total = 0
    for equation in program.eqns:
        inner = sum(map(turns, jaxprs_in_params(equation.params)))
        loops = equation.primitive.name in ("scan", "while")
        total += equation.params.get("length", 1) * (1 + inner) if loops else inner
    return total


def traced(task, objective, batch_size, **fields):
    phase, _ = tiny.phase(task, objective, True, p__batch_size=batch_size, **fields)
    (program,) = traced_programs(phase)
    return program


def lowered(program):
    return program.lower(lowering_platforms=("tpu", "cuda")).as_text()


@each_case()
def test_a_step_lowers_for_tpu_and_cuda_with_one_open_loop_for_each_rollout(
    task, objective, fields, rollouts, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    step = traced(task, objective, 32, precision="bfloat16", **fields)
    text, program = lowered(step), step.jaxpr.jaxpr
    assert "callback" not in text and "f64>" not in text
    assert "all_reduce" in text and "lhs_precision_type = bf16" in text
    # Tables are arguments: as constants, the word vectors alone would be 100 times as long.
    assert max(map(len, re.findall(r"dense<[^>]*>", text))) < 5000

    everything = list(equations(program))
    assert sum(one.primitive.name == "while" for one in everything) == rollouts
    assert turns(program) == turns(traced(task, objective, 8, precision="bfloat16", **fields).jaxpr)
    assert not [x for one in everything for x in one.outvars if "64" in str(x.aval.dtype)]
    products = [
        x for x in everything if x.primitive.name in ("dot_general", "conv_general_dilated")
    ]
    assert products and all(product.params["precision"] is not None for product in products)
    assert all(
        x.outvars[0].aval.dtype == "float32" for x in everything if x.primitive.name == "exp"
    )


def pretrained_fields(name):
    fields = {"model.pretrained": ours.MODELS / name, "model.lora_rank": 2, "wsil.kl_weight": 0.1}
    return fields | {"wsil.reward.text_function": f"{__file__}:length_reward"}


def length_reward(completions, **kwargs):
    return list(map(len, completions))


@pytest.mark.parametrize("sharding", ["replicated", "fsdp"])
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        *(pytest.param(name, {}, id=name) for name in shipped_configs()),
        *(pytest.param("text_wsil", pretrained_fields(x), id=x) for x in ("t5", "llama")),
    ],
)
@pytest.mark.usefixtures("shared_cache")
def test_every_step_of_every_shipped_config_lowers(name, fields, sharding, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    fields = fields | {"data.dir": "demo", "sharding": sharding}
    config = load_config(f"{name}:quick", {x: str(fields[x]) for x in fields})
    task, run, phases = load_sized(check_config(config))
    for phase, settings in phases.items():
        texts = list(map(lowered, traced_programs(make_phase(phase, task, run, settings))))
        has_subwords = run.task == "text_to_text" or name in ("photo_wsil", "flickr8k_wsil")
        assert len(texts) == 1 + (has_subwords and settings.on_policy)
        assert not any("callback" in text for text in texts)
        assert ("reduce_scatter" in texts[-1]) == (sharding == "fsdp")


def test_the_dense_likelihood_never_holds_all_logits():
    program = traced("captioning", "mle", 64, layout="dense").jaxpr.jaxpr
    words = tiny.phase("captioning", "mle", True)[0].program.network.model.vocabulary_size
    shapes = [x.aval.shape for one in equations(program) for x in one.outvars]
    rows = [math.prod(shape) // words for shape in shapes if words in shape]
    assert max(rows) == 32 * 20 // 4  # A quarter of one device's tokens.


def test_rewards_and_transport_stay_in_float32_under_bfloat16():
    names = "bleu", "wasserstein", "nested_wasserstein", "wasserstein_f"
    fields = {f"p__reward__{name}": 1.0 for name in names}
    phase, _ = tiny.phase("captioning", "wsil-d", shapes_only=True, **fields)
    references, rewards = phase.stream.batch(0).references, phase.program.algorithm.tables
    trace = jax.make_jaxpr(Mode("dense", "bfloat16").applied(score))
    everything = list(equations(trace(rewards, Groups(samples=references), references).jaxpr))
    products = [x for x in everything if x.primitive.name == "dot_general"]
    assert {x.params["precision"] for x in products} == {(jax.lax.Precision.HIGHEST,) * 2}
    assert not [x for one in everything for x in one.outvars if x.aval.dtype == jnp.bfloat16]


@pytest.mark.parametrize(
    ("dtype", "head_size", "fused"),
    [(jnp.bfloat16, 8, True), (jnp.bfloat16, 6, False), (jnp.float32, 8, False)],
)
@pytest.mark.parametrize("lengths", [None, np.int32([2, 5])])
def test_attention_is_fused_where_cudnn_takes_it(dtype, head_size, fused, lengths, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    library = "jax._src.cudnn.fused_attention_stablehlo"
    monkeypatch.setattr(f"{library}.check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(f"{library}.check_compute_capability", lambda _: True)
    x = jnp.ones((2, 5, 3, head_size), dtype)
    attend = partial(dot_product_attention, lengths=lengths, causal=lengths is None)
    gradient = jax.jit(jax.grad(lambda x: attend(x, x, x).sum()))
    text = gradient.trace(x).lower(lowering_platforms=("cuda",)).as_text()
    assert ("__cudnn$fmhaSoftmaxBackward" in text) == fused
