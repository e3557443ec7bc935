"""WSIL in a user's own loop."""

import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest

import nwsil
from nwsil.algorithms.base import Groups
from tests.training import tiny

END, PAD = (7, 8), 8


def test_weights_and_buffer_follow_the_paper_with_exact_transport():
    rng = np.random.default_rng(3)
    vectors = rng.normal(size=(9, 4))
    cosine = (unit := vectors / np.linalg.norm(vectors, axis=1, keepdims=True)) @ unit.T

    def sentences(count):
        words = [
            [rng.integers(0, 7, rng.integers(1, 4)).tolist() for _ in range(count)] for _ in "ab"
        ]
        rows = [[[*x, END[len(x) % 2], *[PAD] * 3][:4] for x in group] for group in words]
        lengths = np.array([list(map(len, group)) for group in words])
        return words, (np.array(rows), np.arange(4) <= lengths[..., None])

    (old, earlier), (new, samples), (truths, references) = map(sentences, (2, 3, 2))
    ids, empty = np.array([2, 0]), nwsil.ReplayBuffer.empty(inputs=3, size=2, length=4)
    buffer = empty.add(ids, *earlier, np.array([[2.0, 1.0]] * 2))
    flat = tuple(x.reshape(6, 4) for x in samples)
    found = nwsil.wsil_step(buffer, ids, flat, references, vectors, end=END, imitation_weight=2.0)
    np.testing.assert_array_equal(found.tokens[:, :3], samples[0])
    for row in range(2):
        similarity = np.array(
            [
                [1 - ot.emd2([], [], 1 - cosine[np.ix_(x, y)]) for y in truths[row]]
                for x in new[row] + old[row]
            ]
        )
        nested = 5 * (ot.emd([], [], 1 - similarity) * similarity).sum(1)
        rewards = similarity[:3].mean(1)
        expected = [
            *1.5 * (rewards - rewards.mean()),
            *2 * np.maximum(nested[3:] - nested[:3].mean(), 0),
        ]
        np.testing.assert_allclose(found.weights[row], expected, atol=0.03)
        np.testing.assert_allclose(
            found.buffer.scores[ids[row]], np.sort(nested)[:-3:-1], atol=0.03
        )
    assert (found.weights[:, 3:] > 0).any() and not found.buffer.lengths[1].any()

    own = nwsil.wsil_step(empty, ids, flat, references, vectors, end=END, rewards=np.arange(6.0))
    np.testing.assert_allclose(own.weights, [[-1.5, 0, 1.5, 0, 0]] * 2, atol=1e-5)


@pytest.mark.parametrize("beam", [False, True])
def test_decoders_take_a_pad_id_and_rows_on_any_axis(beam):
    table = np.random.default_rng(1).normal(size=(5, 9, 9)).astype(np.float32)
    rows, policy = jnp.arange(12) % 9, nwsil.Policy(np.ones(9, bool))

    def plain(state, tokens):
        last, time = state
        return (tokens, time + 1), jnp.asarray(table)[time, tokens] + jnp.asarray(table)[0, last]

    def awkward(state, tokens):
        logits = state["table"][state["index"], tokens] + state["table"][0, state["cache"][1]]
        return state | {"cache": jnp.stack([tokens] * 2), "index": state["index"] + 1}, logits

    def decode(step, state, **more):
        more |= {"max_length": 5, "start": rows[::-1], "end": END}
        if beam:
            return nwsil.beam_search(step, state, policy, beam_size=2, **more)
        return nwsil.sample(jax.random.key(0), step, state, policy, **more)

    expected = decode(plain, (rows, jnp.zeros(12, int)))
    state = {"cache": jnp.stack([rows] * 2), "index": jnp.int32(0), "table": jnp.asarray(table)}
    found = decode(awkward, state, pad=PAD, row_axes={"cache": -1, "index": 0, "table": None})
    assert not expected.mask.all()
    np.testing.assert_array_equal(found.tokens, np.where(expected.mask, expected.tokens, PAD))
    np.testing.assert_allclose(found.log_prob, expected.log_prob, rtol=1e-5)
    with pytest.raises(ValueError, match="Give None for a leaf that all rows share"):
        decode(awkward, state)


def test_the_nnx_example_learns(capsys, optimised):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "nnx_wsil.py"), run_name="__main__")
    before, after = map(int, re.findall(r"Wasserstein is (\d+)", capsys.readouterr().out))
    assert after > before


@pytest.mark.parametrize("variant", ["wsil-d", "wsil-i"])
def test_it_gives_the_trainers_weights_and_buffer(variant):
    fields = {"p__reward__cider": 0.0, "p__reward__wasserstein": 1.0, "transport__masses": "idf"}
    fields |= {"p__imitation__form": "summed", "p__imitation__first_rate": 1.0, "p__samples": 3}
    fields |= {"p__imitation__weight": 0.7, "p__baseline": "leave_one_out"}
    phase, parameters = tiny.phase("captioning", variant, **fields)
    algorithm, batch = phase.program.algorithm, phase.stream.batch(0)
    state = algorithm.init(parameters, batch.ids.max() + 1)

    def others(*shifts):
        room = state.buffer.tokens.shape[-1]
        return jax.tree.map(
            lambda x: np.stack([np.roll(x[:, 0, :room], n, 0) for n in shifts], 1), batch.references
        )

    buffer = state.buffer.add(batch.ids, *others(0, 3), np.ones((4, 2)))
    state, samples = state._replace(buffer=buffer), others(1, 2, 0)
    weighted, offered, _ = tiny.weigh(phase, parameters, Groups(samples=samples))(state, batch)
    vectors, masses, *_ = algorithm.tables.lexicon
    options = {"variant": variant, "masses": masses, "imitation_weight": 0.7}
    found = nwsil.wsil_step(buffer, batch.ids, samples, batch.references, vectors, **options)
    np.testing.assert_allclose(found.weights, weighted.weights, atol=1e-5)
    following = algorithm.update(state, offered, parameters).buffer
    np.testing.assert_allclose(found.buffer.scores, following.scores, atol=1e-5)
    plain = nwsil.wsil_step(
        state.buffer, batch.ids, samples, batch.references, vectors, masses=masses
    )
    assert variant == "wsil-d" or abs(plain.weights[:, :3] - found.weights).max() > 0.01


def test_a_callers_reward_can_rank_the_buffer():
    buffer = nwsil.ReplayBuffer.empty(inputs=1, size=2, length=2)
    references = np.array([[[4, 2]]]), np.ones((1, 1, 2), bool)
    for words, rewards in (([4, 5], [1.0, 3.0]), ([6, 7], [0.0, 2.0])):
        samples = np.array([[word, 2] for word in words]), np.ones((2, 2), bool)
        options = {"rewards": np.array(rewards), "rank_by": "rewards"}
        buffer = nwsil.wsil_step(buffer, np.arange(1), samples, references, np.eye(8), **options)[3]
    assert buffer.tokens[0, :, 0].tolist() == [5, 7] and buffer.scores.tolist() == [[3, 2]]
