"""Every public function on arrays gives its one-device result, in each way that JAX can run it.

NWSIL_TEST_DEVICES=4 pytest tests/library/anywhere.py
"""

import contextlib
import inspect
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import nwsil

DEVICES, WORDS, LENGTH = 4, 12, 6
RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(WORDS, 5)).astype(np.float32) * (np.arange(WORDS) > 3)[:, None]
FOLLOWING = RNG.normal(size=(WORDS, WORDS)).astype(np.float32)
POLICY = nwsil.Policy(np.arange(WORDS) >= 2)
SUPPORT = np.arange(WORDS) > 3
LEXICON = nwsil.Lexicon(VECTORS, np.linspace(1, 2, WORDS, dtype=np.float32), POLICY, 2, 0)
NOT_ON_ARRAYS = {
    *("Transport", "Decoded", "Policy", "TokenTable", "Lexicon", "Generator", "InputError"),
    *("lexicon", "ngram_table", "WholeWords", "word_vectors", "tokenize", "TextReward"),
    *("score", "Scores", "Scorer", "idf_table", "set_bleu", "self_bleu", "explain", "Explanation"),
    *("train", "load", "Trained"),
}


def examples():
    """One for each device. Each holds four sentences, and what else the functions take."""
    rng = np.random.default_rng(1)
    lengths = rng.integers(3, LENGTH + 1, (DEVICES, 4, 1))
    mask = np.arange(LENGTH) < lengths
    tokens = np.where(np.arange(LENGTH) == lengths - 1, 2, rng.integers(4, WORDS, mask.shape))
    tokens = (tokens * mask).astype(np.int32)
    found = {
        "logits": rng.normal(size=(DEVICES, LENGTH, WORDS)),
        "state": rng.normal(size=(DEVICES, 4, WORDS)),
        "cost": rng.random((DEVICES, 4, 4)),
        "scores": rng.random((DEVICES, 4)),
        "vectors": VECTORS[tokens],
    }
    found = {name: value.astype(np.float32) for name, value in found.items()}
    keys = np.asarray(jax.random.split(jax.random.PRNGKey(0), DEVICES))
    return found | {"tokens": tokens, "mask": mask, "key": keys}


def step(state, tokens):
    state = jnp.tanh(state + jnp.asarray(FOLLOWING)[tokens])
    return state, 2 * state


def soft_step(state, mixtures):
    state = jnp.tanh(state + mixtures @ FOLLOWING)
    return state, 2 * state


def logits_of(tokens):
    return jnp.tanh(jax.nn.one_hot(tokens, WORDS) @ FOLLOWING)


def cases(table, ngrams):
    even = np.full(4, 0.25, np.float32)
    ids = np.array([1, 1])
    decoding = {"policy": POLICY, "max_length": LENGTH}
    empty_buffer = nwsil.ReplayBuffer.empty(inputs=3, size=2, length=LENGTH)
    empty_pool = nwsil.ReplayPool.empty(size=3, length=LENGTH)

    def first(x):
        return x["tokens"][0], x["mask"][0]

    def both(x):
        return x["tokens"], x["mask"]

    def in_pairs(x):
        return x["tokens"].reshape(2, 2, LENGTH), x["mask"].reshape(2, 2, LENGTH)

    def two_sentences(x):
        return x["vectors"][0], x["vectors"][1], x["mask"][0], x["mask"][1]

    def against_the_rest(x):
        return x["tokens"][0], x["tokens"][1:], x["mask"][0], x["mask"][1:]

    def buffer(x):
        return empty_buffer.add(ids, *in_pairs(x), x["scores"].reshape(2, 2))

    def pool(x):
        return empty_pool.add(*both(x), x["scores"])

    def wsil(variant):
        def of_example(x):
            tokens, mask = in_pairs(x)
            references = jnp.where(tokens > 3, 15 - tokens, tokens), mask
            return nwsil.wsil_step(
                buffer(x), ids, in_pairs(x), references, LEXICON, variant=variant
            )

        return of_example

    def tok_seq(loss):
        given = LEXICON, table
        return lambda x: nwsil.tok_seq_loss(
            x["key"], logits_of, *both(x), *given, loss=loss, ngrams=ngrams, tau=0.5
        )

    def schedule(x):
        start = nwsil.ImitationSchedule.start(ramp_steps=2)._replace(credit=2 * x["scores"][0])
        return start.advance()

    return {
        "ipot": lambda x: nwsil.ipot(x["cost"], even, even, iterations=200),
        "sinkhorn": lambda x: nwsil.sinkhorn(x["cost"], even, even, iterations=200).cost.round(2),
        "optimality_gap": lambda x: nwsil.optimality_gap(x["cost"], even, even, np.diag(even)),
        "wasserstein_reward": lambda x: nwsil.wasserstein_reward(*two_sentences(x)),
        "wasserstein_f_reward": lambda x: nwsil.wasserstein_f_reward(*two_sentences(x)),
        "nested_wasserstein_reward": lambda x: nwsil.nested_wasserstein_reward(
            x["vectors"][:2], x["vectors"][2:], x["mask"][:2], x["mask"][2:]
        ),
        "cider_reward": lambda x: nwsil.cider_reward(*against_the_rest(x), ngrams),
        "bleu_reward": lambda x: nwsil.bleu_reward(*against_the_rest(x), smooth=True),
        "sample": lambda x: nwsil.sample(x["key"], step, x["state"], top_k=5, **decoding),
        "greedy_decode": lambda x: nwsil.greedy_decode(step, x["state"], **decoding),
        "beam_search": lambda x: nwsil.beam_search(step, x["state"], beam_size=2, **decoding),
        "ensemble": lambda x: nwsil.greedy_decode(
            nwsil.ensemble([step, step], POLICY), (x["state"], -x["state"]), **decoding
        ),
        "soft_argmax_decode": lambda x: nwsil.soft_argmax_decode(
            soft_step, x["state"], beta=0.5, key=x["key"], **decoding
        ),
        "sample_hamming": lambda x: nwsil.sample_hamming(x["key"], *first(x), SUPPORT, tau=0.5),
        "hamming_log_partition": lambda x: nwsil.hamming_log_partition(*first(x), SUPPORT, tau=0.5),
        "sample_edit": lambda x: nwsil.sample_edit(x["key"], *first(x), SUPPORT, tau=0.5),
        "sample_similar": lambda x: nwsil.sample_similar(
            x["key"], *first(x), SUPPORT, x["tokens"].T, x["logits"][:, :4] ** 2, tau=0.5
        ),
        "token_table": lambda x: nwsil.token_table(x["logits"].T, tau=0.2, top_k=3),
        "token_smoothing_loss": lambda x: jax.value_and_grad(nwsil.token_smoothing_loss)(
            x["logits"], *first(x), table, alpha=0.3, policy=POLICY
        ),
        "lazy_hamming_loss": lambda x: jax.value_and_grad(nwsil.lazy_hamming_loss)(
            x["logits"], *first(x), SUPPORT, tau=0.5
        ),
        "sequence_log_prob": lambda x: nwsil.sequence_log_prob(x["logits"], *first(x), POLICY),
        "importance_weights": lambda x: nwsil.importance_weights(x["scores"], tau=0.5),
        "advantages": lambda x: nwsil.advantages(x["scores"], baseline="group"),
        "direct_imitation_weights": lambda x: nwsil.direct_imitation_weights(
            x["scores"], x["mask"][:, 3], 0.3
        ),
        "indirect_imitation_bonus": lambda x: nwsil.indirect_imitation_bonus(x["cost"], np.eye(4)),
        "ReplayBuffer.add": buffer,
        "ReplayBuffer.read": lambda x: buffer(x).read(x["tokens"][0] % 3),
        "ReplayPool.add": pool,
        "ReplayPool.read": lambda x: pool(x).read(x["tokens"][0] % 3),
        "ReplayPool.draw": lambda x: pool(x).draw(x["key"], 5),
        "ReplayPool.weakest": lambda x: pool(x)._replace(scores=x["scores"][:3]).weakest(2),
        "ReplayPool.rescore": lambda x: pool(x).rescore(x["tokens"][:, 0] % 3, -x["scores"]),
        "ImitationSchedule.advance": schedule,
        "wsil_step": wsil("wsil-d"),
        "wsil_step wsil-i": wsil("wsil-i"),
        "tok_seq_loss": tok_seq("tok-seq-cider-refs"),
        "tok_seq_loss closed": tok_seq("uniform-seq-closed-hamming-batch"),
        "tok_seq_samples": lambda x: nwsil.tok_seq_samples(
            x["key"], *both(x), LEXICON, table, loss="seq-similar-all", tau=0.5
        ),
    }


EXAMPLES = examples()
CASES = cases(
    jax.device_get(nwsil.token_table(VECTORS, tau=0.2, top_k=3)),
    jax.device_get(nwsil.ngram_table(EXAMPLES["tokens"], EXAMPLES["mask"])),
)


def mesh_of(kind):
    return jax.make_mesh((DEVICES,), ("data",), (kind,), devices=jax.devices()[:DEVICES])


def on_mesh(function, kind, *, sets_mesh=True):
    mesh = mesh_of(kind)
    sharded = jax.device_put(EXAMPLES, NamedSharding(mesh, P("data")))
    if not sets_mesh:
        return function(sharded)
    with jax.set_mesh(mesh):
        return function(sharded)


def per_device(function):
    def of_shard(x):
        found = function(jax.tree.map(lambda leaf: leaf[0], x))
        return jax.tree.map(lambda leaf: leaf[None], found)

    return jax.jit(jax.shard_map(of_shard, in_specs=P("data"), out_specs=P("data")))


WAYS = {
    "vmap": lambda f: jax.jit(jax.vmap(f))(EXAMPLES),
    "pmap": lambda f: jax.pmap(f)(EXAMPLES),
    "shard_map": lambda f: on_mesh(per_device(f), AxisType.Explicit),
    "automatic axes": lambda f: on_mesh(jax.jit(jax.vmap(f)), AxisType.Auto),
    "explicit axes": lambda f: on_mesh(jax.jit(jax.vmap(f)), AxisType.Explicit),
    "explicit, no mesh set": lambda f: on_mesh(
        jax.jit(jax.vmap(f)), AxisType.Explicit, sets_mesh=False
    ),
}


def assert_same(found, expected, way):
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, atol=2e-4, equal_nan=False, err_msg=way)


def test_the_table_leaves_out_no_public_function():
    wanted = set()
    for name in set(nwsil.__all__) - NOT_ON_ARRAYS:
        value = getattr(nwsil, name)
        members = vars(value).items() if inspect.isclass(value) else ()
        methods = {f"{name}.{x}" for x, f in members if x[0] != "_" and inspect.isfunction(f)}
        wanted |= methods or {name}
    assert wanted == {name.split()[0] for name in CASES}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_its_one_device_result_in_every_way(name, caplog):
    function = CASES[name]
    each = [jax.tree.map(lambda x, n=n: jnp.asarray(x[n]), EXAMPLES) for n in range(DEVICES)]
    results = [function(each[0])]
    with caplog.at_level(logging.WARNING), jax.log_compiles():
        results += map(function, each[1:])
    assert "Compiling" not in caplog.text
    expected = jax.tree.map(lambda *leaves: np.stack(leaves), *results)
    assert any(np.ptp(1.0 * leaf, 0).any() for leaf in jax.tree.leaves(expected))
    assert_same(jax.jit(function)(each[0]), results[0], "jit")
    for way, run in WAYS.items():
        assert_same(run(function), expected, way)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("sets_mesh", [False, True])
def test_batched_functions_take_rows_that_are_sharded_on_explicit_axes(compiles, sets_mesh):
    buffer = nwsil.ReplayBuffer.empty(inputs=DEVICES, size=2, length=LENGTH)

    def update(x):
        def own_step(state, tokens):
            state = jnp.tanh(state + jnp.asarray(x["weights"])[tokens])
            return state, 2 * state

        decoding = own_step, x["state"], POLICY
        drawn = nwsil.sample(jax.random.key(0), *decoding, max_length=LENGTH)
        beams = nwsil.beam_search(*decoding, max_length=LENGTH, beam_size=2)
        both = x["tokens"], x["mask"]
        step = nwsil.wsil_step(buffer, np.arange(DEVICES), drawn, both, LEXICON)

        def loss(weights):
            return nwsil.tok_seq_loss(
                jax.random.key(0),
                lambda tokens: jax.nn.one_hot(tokens, WORDS) @ weights,
                *(leaf[:, 0] for leaf in both),
                LEXICON,
                loss="uniform-seq-bleu-batch",
            )

        # JAX takes no eager gradient on a mesh that is not set, of optax's losses either.
        measure = jax.value_and_grad(loss) if compiles or sets_mesh else loss
        return drawn, beams, step, measure(x["weights"])

    rows = {name: EXAMPLES[name] for name in ("tokens", "mask")}
    rows["state"] = EXAMPLES["state"].reshape(-1, WORDS)
    expected = jax.jit(update)(rows | {"weights": FOLLOWING})
    mesh = mesh_of(AxisType.Explicit)
    sharded = jax.device_put(rows, NamedSharding(mesh, P("data")))
    sharded["weights"] = jax.device_put(FOLLOWING, NamedSharding(mesh, P()))
    with jax.set_mesh(mesh) if sets_mesh else contextlib.nullcontext():
        found = (jax.jit(update) if compiles else update)(sharded)
    assert_same(found, expected, "explicit")
    assert found[0].tokens.sharding.spec[0] == "data"


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_an_eager_decoder_sees_weights_that_changed_under_its_step(wrap):
    state, weights = jnp.zeros((2, WORDS)), {"bias": jnp.zeros(WORDS)}

    def own_step(state, _):
        return state, wrap(lambda x: x + weights["bias"])(state)

    for token in (5, 7, 9):
        weights["bias"] = jnp.zeros(WORDS).at[token].set(1)
        assert (nwsil.greedy_decode(own_step, state, POLICY, max_length=3).tokens == token).all()
