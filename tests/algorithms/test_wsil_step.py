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


def test_the_nnx_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "nnx_wsil.py"), run_name="__main__")
    before, after = map(int, re.findall(r"Wasserstein is (\d+)", capsys.readouterr().out))
    assert after > before
