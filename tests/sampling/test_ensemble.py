import jax.numpy as jnp
import numpy as np

from nwsil import Policy, ensemble, greedy_decode


def test_an_ensemble_averages_the_members_probabilities_of_allowed_tokens():
    policy = Policy.over_words(7)
    # The first member has most of its mass on the unknown word, which must not count.
    masses = np.array([[1, 1, 0.1, 99, 0.5, 0.39, 0.01], [1, 1, 0.1, 0.01, 0.01, 0.39, 0.5]])

    def member(logits):
        return lambda count, tokens: (count + 1, jnp.tile(logits, (len(tokens), 1)))

    step, states = ensemble(list(map(member, np.log(masses))), policy), (jnp.zeros(1), jnp.ones(1))
    following, logits = step(states, jnp.array([1]))
    np.testing.assert_allclose(np.exp(logits[0]), masses.mean(0) * policy.allowed, atol=1e-6)
    np.testing.assert_array_equal(following, [[1], [2]])
    assert greedy_decode(step, states, policy, max_length=2).tokens.tolist() == [[5, 5]]
