"""The trainer's packed losses against the public one-sentence losses on plain logits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import (
    Policy,
    bleu_reward,
    cider_reward,
    importance_weights,
    lazy_hamming_loss,
    marks,
    token_smoothing_loss,
)
from nwsil.arrays import take_rows
from nwsil.training.neighbours import Neighbourhood
from nwsil.training.network import Network
from tests.training import tiny

KEYS = jax.random.split(jax.random.key(0), 4)
ALPHA, TOKEN_ALPHA, TAU = 0.4, 0.3, 0.3


def on_devices(function):
    """With the device axis bound, as inside a step."""
    return lambda *arguments: take_rows(
        jax.jit(
            jax.vmap(
                lambda _, *rest: function(*rest), (0, *[None] * len(arguments)), axis_name="devices"
            )
        )(jnp.zeros(1), *arguments),
        0,
    )


class Setting:
    def __init__(self, loss, dropout=0.0, **fields):
        taus = {f"p__sequence__tau_{name}": TAU for name in ("all", "batch", "refs")}
        fields = taus | {"p__token__tau": 0.1, "model__dropout": dropout} | fields
        self.phase, self.parameters = tiny.phase("captioning", "smoothed", p__loss=loss, **fields)
        self.objective, self.constants = self.phase.objective, self.phase.objective.constants
        self.batch = jax.tree.map(jnp.asarray, self.phase.stream.batch(0))
        self.policy = Policy.over_words(self.objective.vocabulary_size, allow_unknown=True)

    def loss(self, objective=None, keys=KEYS):
        objective, network = objective or self.objective, Network(self.phase.model, self.parameters)
        return objective.loss(network, objective.constants, None, self.batch, keys)

    def around(self):
        settings, size = self.phase.settings.sequence, self.objective.vocabulary_size
        return Neighbourhood(self.objective.parts, settings, self.batch, size)

    def logits(self, tokens):
        """`[batch, length, vocabulary]`, by stepping."""
        network = Network(self.phase.model, self.parameters)
        previous = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=marks.START)
        state = network.start(network.encode(self.batch.inputs), tokens.shape[1])
        return self.policy.logits(jax.lax.scan(network.step, state, previous.T)[1].swapaxes(0, 1))

    def sentence_losses(self, logits, tokens, mask):
        if self.objective.parts.token == "uniform":  # over the tokens that the policy allows
            logits, tokens, table, alpha = logits[..., 2:], tokens - 2, None, 0.1
        else:
            table = self.constants.smoothing
            alpha = 0 if table is None else TOKEN_ALPHA
        return jax.vmap(lambda *one: token_smoothing_loss(*one, table, alpha=alpha))(
            logits, tokens, mask
        )

    def weights(self, drawn):
        reward, references = self.objective.parts.reward, self.batch.references
        if not reward:
            return jnp.full(drawn.edits.shape, 0.5)

        def score(tokens, mask, own):
            if reward == "bleu":
                return bleu_reward(tokens, own.tokens, mask, own.mask, smooth=True)
            return cider_reward(tokens, own.tokens, mask, own.mask, self.constants.rewards.ngrams)

        rewards = jax.vmap(jax.vmap(score, (0, 0, None)))(*drawn.sentences, references)
        log_q = drawn.log_prob if self.phase.settings.sequence.weights == "ratio" else None
        return jax.vmap(lambda r, q: importance_weights(r, tau=0.5, log_proposal=q))(rewards, log_q)

    def equation_14(self):
        tokens, mask = self.batch.target
        logits = self.logits(tokens)
        total = self.sentence_losses(logits, tokens, mask).sum()
        if not self.objective.parts.sampler:
            return total
        keys = jax.vmap(jax.random.fold_in, (0, None))(KEYS, 1)
        drawn, total = self.around().draw(keys, self.constants.similar), (1 - ALPHA) * total
        for index, weights in enumerate(self.weights(drawn).T):
            sample = take_rows(drawn.sentences, (slice(None), index))
            if self.objective.parts.form == "lazy":
                length = mask.shape[1]
                scored = logits, sample.tokens[:, :length], sample.mask[:, :length] & mask
            else:
                scored = self.logits(sample.tokens), *sample
            total += ALPHA * weights @ self.sentence_losses(*scored)
        return total


@pytest.mark.parametrize(
    ("loss", "fields"),
    [
        ("uniform", {}),
        ("tok", {}),
        ("seq-hamming-all", {}),
        ("seq-edit-batch", {}),
        ("seq-lazy-edit-refs", {}),
        ("tok-seq-cider-refs", {"p__token__top_k": 5}),
        ("tok-seq-lazy-bleu-similar-batch", {"p__sequence__weights": "ratio"}),
    ],
)
def test_each_loss_equals_its_equation(loss, fields):
    setting = Setting(loss, **fields)
    (ours, _), expected = on_devices(lambda: (setting.loss(), setting.equation_14()))()
    assert float(ours) == pytest.approx(float(expected), rel=1e-4)


def test_the_closed_form_equals_the_public_loss():
    setting = Setting("seq-closed-hamming-refs")

    def public():
        (tokens, mask), supports = setting.batch.target, setting.around().supports
        one = jax.vmap(lambda *rest: lazy_hamming_loss(*rest, tau=TAU, alpha=ALPHA))
        return one(setting.logits(tokens), tokens, mask, supports).sum()

    (ours, _), expected = on_devices(lambda: (setting.loss(), public()))()
    assert float(ours) == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("top_k", [0, 5])
def test_lazy_tok_seq_averages_to_its_closed_form(top_k):
    fields = {"p__token__top_k": top_k, "p__sequence__alpha": 1.0}
    closed = Setting("tok-seq-closed-hamming-batch", **fields)
    lazy = Setting("tok-seq-lazy-hamming-batch", p__sequence__samples=20, **fields)
    draws = jax.random.split(jax.random.key(1), (1000, len(KEYS)))
    (exact, closed_report), (sampled, lazy_reports) = on_devices(
        lambda: (closed.loss(), jax.lax.map(lambda keys: lazy.loss(keys=keys), draws))
    )()
    standard_error = float(sampled.std()) / len(draws) ** 0.5
    assert standard_error < 1e-3 * exact
    assert float(sampled.mean()) == pytest.approx(float(exact), abs=3 * standard_error)
    tallies = closed_report.metrics["replaced"], lazy_reports.metrics["replaced"].sum(0)
    shares = [np.divide(*pair) for pair in tallies]
    assert shares[0] == pytest.approx(shares[1], abs=0.015)


def test_no_alpha_gives_the_mle_step_with_its_dropout():
    setting = Setting("tok-seq-cider-refs", 0.3, p__sequence__alpha=0.0, p__token__alpha=0.0)
    mle, _ = tiny.phase("captioning", "mle", model__dropout=0.3)
    (ours, _), (plain, _) = on_devices(lambda: (setting.loss(), setting.loss(mle.objective)))()
    assert float(ours) == pytest.approx(float(plain), rel=1e-6)


@pytest.mark.parametrize("support", ["all", "batch", "refs"])
def test_supports_hold_the_right_words_and_samples_keep_their_end_mark(support):
    setting = Setting(f"seq-edit-{support}")
    supports, drawn = on_devices(
        lambda: (setting.around().supports, setting.around().draw(KEYS, None))
    )()
    size, batch = setting.objective.vocabulary_size, setting.batch
    texts = {
        "all": [np.arange(size)],
        "batch": [batch.target.tokens],
        "refs": batch.references.tokens,
    }
    for found, text in zip(supports, texts[support], strict=True):
        assert set(np.flatnonzero(found)) == set(np.ravel(text).tolist()) & set(range(4, size))
    tokens, mask = map(np.asarray, drawn.sentences)
    np.testing.assert_array_equal(tokens == marks.END, mask & ~np.roll(mask, -1, -1))
