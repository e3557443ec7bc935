"""Style transfer: a whole run, and the weights of its updates."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import bleu_reward, wasserstein_reward
from nwsil.algorithms.base import Groups
from nwsil.algorithms.pooled_wsil import PoolState
from nwsil.arrays import Sequences
from nwsil.main import main
from tests.special import EOS
from tests.training import tiny


def test_a_run_learns_to_swap_the_sentiment_and_keeps_only_transfers(tmp_path):
    phases = {"rebuild": "autoencoder", "wsil": "wsil-d"}
    fields = {"rebuild__steps": 400, "rebuild__batch_size": 16, "rebuild__beta": 0.5}
    fields |= {"rebuild__word_noise": 0.2, "rebuild__critic__learning_rate": 0.01}
    fields |= {"wsil__learning_rate": 1e-4, "wsil__imitation__pool_size": 30, "max_length": 12}
    assert (
        main([tiny.config_file(tmp_path, "style", phases, **fields), f"--workdir={tmp_path}"]) == 0
    )
    results = tiny.results(tmp_path)
    copied, learnt = (
        results["baselines"]["copy the input"]["test"],
        results["phases"]["wsil"]["test"],
    )
    assert (copied["Accuracy"], copied["Source-BLEU"]) == (0, pytest.approx(100))
    assert learnt["Accuracy"] > 85
    assert learnt["Source-BLEU"] > 40

    state = tiny.stored_arrays(tmp_path / "wsil")["state"]
    words = json.loads((tmp_path / "vocabulary.json").read_text())["words"]
    positive = {"good", "wonderful", "exciting", "excellent", "lovely", "delightful"}
    for (*source, style), output in zip(
        state["memory-imitation-pool-inputs"], state["memory-imitation-pool-tokens"], strict=True
    ):
        has_positive = [any(words[n] in positive for n in row) for row in (source, output)]
        assert has_positive == [not style, bool(style)]


@pytest.mark.parametrize(("objective", "form"), [("wsil-d", "alternate"), ("sil-d", "summed")])
def test_a_stored_transfer_is_compared_with_samples_for_its_own_source(objective, form):
    fields = {"p__imitation__form": form, "p__imitation__first_rate": 1.0, "p__samples": 2}
    phase, parameters = tiny.phase("style", objective, p__baseline="leave_one_out", **fields)
    method, network = phase.program.algorithm, phase.program.network._replace(parameters=parameters)
    fresh, old = (phase.stream.batch(step).inputs for step in range(2))
    kept = Sequences(old.tokens[:1, None], old.mask[:1, None])
    experience = kept, jnp.ones((1, 1)), jax.tree.map(lambda leaf: leaf[:1], old)
    state = method.update(method.init(parameters, 1), experience, parameters)
    pool, schedule = state.imitation
    state = state._replace(imitation=PoolState(pool, schedule._replace(credit=jnp.float32(1))))
    rollouts = Sequences(*(np.stack([x, x[::-1]], 1) for x in (fresh.tokens, fresh.mask)))

    weigh = tiny.weigh(phase, parameters, Groups(samples=rollouts))
    weighted, _, inputs = weigh(state, phase.stream.batch(0))
    replayed = np.array([True, form == "alternate"] * 2)
    np.testing.assert_array_equal(
        inputs.tokens, np.where(replayed[:, None], old.tokens[0], fresh.tokens)
    )
    np.testing.assert_array_equal(inputs.mask, inputs.tokens > 0)

    def score(tokens):
        source, mask = old.tokens[0], tokens > 0
        right = jax.nn.sigmoid(
            network.discriminate(Sequences(tokens, mask)) * (2 * old.style[0] - 1)
        )
        if objective == "sil-d":
            return right * bleu_reward(tokens, source[None], mask, source[None] > 0, smooth=True)
        vectors = method.tables.lexicon.vectors
        return right * wasserstein_reward(
            vectors[tokens], vectors[source], tokens > EOS, source > EOS
        )

    stored_score, *scores = jax.jit(jax.vmap(score))(
        np.vstack([old.tokens[:1], rollouts.tokens[0]])
    )
    is_stored = (weighted.sentences.tokens[0] == old.tokens[0]).all(1)
    assert stored_score > np.mean(scores)
    np.testing.assert_allclose(
        weighted.weights[0] @ is_stored, stored_score - np.mean(scores), atol=3e-3
    )
