"""The tiny models and their expected logits come from transformers, by peer.py."""

import pkgutil

import jax
import numpy as np
import pytest

from nwsil.arrays import Sequences
from nwsil.models.pretrained import parameters
from nwsil.packing import use_layout
from nwsil.sampling.beam import beam_search
from nwsil.sampling.policy import Policy
from nwsil.sampling.rollout import sample
from tests.pretrained import ours


def expected(name):
    with np.load(ours.MODELS / name / "expected.npz") as found:
        return found["tokens"], found["logits"]


def trained_adapters(network):
    rng = np.random.default_rng(0)
    noisy = jax.tree.map(lambda x: rng.normal(0, 0.05, x.shape).astype("f4"), network.parameters)
    return network._replace(parameters=noisy)


@pytest.mark.parametrize(
    ("name", "rows", "layout", "fields"),
    [
        ("t5", [0, 1, 2], "packed", {}),
        ("mt5", [0, 1, 2], "dense", {"lora_rank": 2}),  # A fresh LoRA changes nothing.
        ("llama", [0, 1, 2], "packed", {"lora_rank": 2}),
        ("qwen2", [0, 1, 2], "dense", {}),
        ("qwen3", [2], "packed", {"lora_rank": 1, "base_dtype": "bfloat16"}),  # As it is stored.
    ],
)
def test_logits_and_greedy_outputs_are_those_of_transformers(name, rows, layout, fields):
    prompt = "" if "t5" in name else "{source}\n"  # As tests/pretrained/peer.py has it.
    tuning, network = ours.load(ours.MODELS / name, prompt=prompt, **fields)
    inputs = ours.prompts(tuning, [ours.PROMPTS[row] for row in rows])
    with use_layout(layout):
        tokens, logits = ours.compiled(ours.greedy_and_logits, network, inputs)
    np.testing.assert_array_equal(tokens, expected(name)[0][rows])
    # The random mT5 magnifies rounding, to 2e-4 on some CPUs.
    bound = 1e-3 if name == "mt5" else 1e-4
    np.testing.assert_allclose(logits[..., ::8], expected(name)[1][rows], atol=bound)
    held = {x.dtype.itemsize for x in jax.tree.leaves(network.base)}
    assert held <= {2 if "base_dtype" in fields else 4}


@pytest.mark.parametrize("name", ["t5", "qwen3"])
def test_rows_keep_their_prompt_when_they_are_dropped_or_reordered(name):
    tuning, network = ours.load(ours.MODELS / name)

    def decoded(network, inputs):
        encoded, policy = network.encode(inputs), Policy(np.ones(len(vocabulary), bool), 2.0)
        bounds = {"max_length": 9, "start": network.special.start}
        decoder = network.decoder(encoded, 9, 4)
        drawn = sample(jax.random.key(0), *decoder, policy, budget=budget, end=None, **bounds)
        drawn = jax.tree.map(lambda x: x.reshape(3, 4, *x.shape[1:]), drawn)
        beams = beam_search(*network.decoder(encoded, 9), policy, beam_size=3, **bounds)
        both = jax.tree.map(lambda *x: jax.numpy.concatenate(x, 1), drawn, beams)
        return both.log_prob, network.token_log_probs(encoded, both.sequences, policy).sum(-1)

    vocabulary, budget = (
        tuning.origin.target.vocabulary,
        jax.numpy.array([2, 9, 1, 7] + [3] * 4 + [9] * 4),
    )
    cached, forced = ours.compiled(decoded, network, ours.prompts(tuning, ours.PROMPTS))
    np.testing.assert_allclose(cached, forced, atol=1e-4)


@pytest.mark.parametrize(("name", "rank"), [("t5", 2), ("llama", 0)])
def test_the_gradient_is_that_of_plain_autodiff(name, rank, monkeypatch):
    """With so many tokens that the packed layout works in chunks."""
    tuning, network = ours.load(ours.MODELS / name, lora_rank=rank, rematerialise=not rank)
    network, rng = trained_adapters(network) if rank else network, np.random.default_rng(1)
    lengths = rng.integers(0, 21, (3, 7, 1))
    sentences = Sequences(rng.integers(6, 50, (3, 7, 20)), np.arange(20) < lengths)
    inputs, weights = ours.prompts(tuning, ours.PROMPTS), rng.normal(size=(3, 7))

    def loss(trained):
        one = network._replace(parameters=trained)
        return one.weighted_nll(one.encode(inputs), sentences, weights, one.policy())

    def plain_loss(trained):
        one = network._replace(parameters=trained, model=network.model.clone(rematerialise=False))
        hidden, packing = one.teacher_force(one.encode(inputs), sentences)
        log_probs = jax.nn.log_softmax(
            one.policy().logits(packing.unpack(one.output_layer()(hidden)))
        )
        chosen = jax.numpy.take_along_axis(log_probs, sentences.tokens.reshape(21, 20, 1), 2)
        return -(chosen.reshape(3, 7, 20) * sentences.mask * weights[..., None]).sum()

    found = jax.jit(jax.grad(loss))(network.parameters)
    monkeypatch.setattr("nwsil.models.pretrained.weights.product", lambda x, w, _: x @ w.T)
    for rule in ("attention._pack", "attention._unpack"):
        path = f"nwsil.models.pretrained.{rule}"
        monkeypatch.setattr(path, pkgutil.resolve_name(path).fun)
    with use_layout("dense"):
        plain = jax.jit(jax.grad(plain_loss))(network.parameters)
    for one, other in zip(*map(jax.tree.leaves, (found, plain)), strict=True):
        assert np.linalg.norm(one - other) < 1e-3 * np.linalg.norm(other)


def test_merged_weights_give_the_logits_of_the_adapters():
    tuning, network = ours.load(ours.MODELS / "qwen2", lora_rank=3, lora_alpha=12.0)
    network, inputs = trained_adapters(network), ours.prompts(tuning, ours.PROMPTS)
    tensors = dict(tuning.tensors(network.parameters))
    merged = parameters.read_weights(tuning.model, tensors.__getitem__, np.float32)
    whole = network._replace(parameters=merged, base=None)
    found = [ours.compiled(ours.greedy_and_logits, x, inputs)[1] for x in (network, whole)]
    np.testing.assert_allclose(*found, atol=1e-4)
    assert np.abs(found[0][:, 0, ::8] - expected("qwen2")[1][:, 0]).max() > 0.01


def test_the_real_t5_translates(real_data, monkeypatch):
    """It downloads 240 MB, so it runs only where the tests on real data do."""
    monkeypatch.delenv("NWSIL_OFFLINE")
    tuning, network = ours.load(
        "google-t5/t5-small", prompt="translate English to German: {source}"
    )
    inputs = ours.prompts(tuning, ["The house is wonderful."])
    tokens, _ = ours.compiled(ours.greedy_and_logits, network, inputs)
    assert tuning.origin.target.decode(tokens[0]) == "Das Haus ist wunderbar."
    assert len(tuning.origin.files.revision) == 40
