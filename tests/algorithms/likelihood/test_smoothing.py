"""The trainer's packed losses against the public one-sentence losses on plain logits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nwsil import (
    Lexicon,
    Policy,
    bleu_reward,
    cider_reward,
    importance_weights,
    lazy_hamming_loss,
    tok_seq_loss,
    token_smoothing_loss,
)
from nwsil.algorithms.base import Given
from nwsil.algorithms.likelihood.neighbours import Originals, draw, neighbourhood
from nwsil.algorithms.likelihood.smoothing import Loss
from nwsil.arrays import take_rows
from tests.special import BOS, EOS
from tests.training import tiny

KEYS = jax.random.split(jax.random.key(0), 4)
ALPHA, TOKEN_ALPHA, TAU = 0.4, 0.3, 0.3


class Setting:
    def __init__(self, loss, dropout=0.0, **fields):
        taus = {f"p__sequence__tau_{name}": TAU for name in ("all", "batch", "refs")}
        fields = taus | {"p__token__tau": 0.1, "model__dropout": dropout} | fields
        self.phase, self.parameters = tiny.phase("captioning", "smoothed", p__loss=loss, **fields)
        self.network = self.phase.program.network._replace(parameters=self.parameters)
        self.settings, self.tables = (
            self.phase.program.settings,
            self.phase.program.algorithm.tables,
        )
        self.batch = jax.tree.map(jnp.asarray, self.phase.stream.batch(0))
        self.parts, self.size = Loss.named(loss), self.network.model.vocabulary_size
        self.policy = Policy.over_words(self.size, allow_unknown=True)

    def loss(self, phase=None, keys=KEYS):
        algorithm = (phase or self.phase).program.algorithm
        return algorithm.loss(Given(self.network, algorithm.tables, None, self.batch, keys), None)

    def around(self):
        batch, allowed = self.batch, self.network.policy().allowed
        originals = Originals(batch.target, batch.references, allowed, batch.present, KEYS)
        return neighbourhood(self.parts.support, self.settings.sequence, originals, [EOS], None)

    def supports(self):
        return jnp.atleast_2d(self.around().support)

    def draw(self, keys):
        sequence, similar = self.settings.sequence, self.tables.similar
        return draw(self.parts.sampler, sequence, self.around(), similar, keys)

    def logits(self, tokens):
        """`[batch, length, vocabulary]`, by stepping."""
        network = self.network
        previous = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=BOS)
        state = network.start(network.encode(self.batch.inputs), tokens.shape[1])
        return self.policy.logits(jax.lax.scan(network.step, state, previous.T)[1].swapaxes(0, 1))

    def sentence_losses(self, logits, tokens, mask):
        if self.parts.token == "uniform":  # over the tokens that the policy allows
            logits, tokens, table, alpha = logits[..., 2:], tokens - 2, None, 0.1
        else:
            table = self.tables.token
            alpha = 0 if table is None else TOKEN_ALPHA
        return jax.vmap(lambda *one: token_smoothing_loss(*one, table, alpha=alpha))(
            logits, tokens, mask
        )

    def weights(self, drawn):
        reward, references = self.parts.reward, self.batch.references
        if not reward:
            return jnp.full(drawn.edits.shape, 0.5)

        def score(tokens, mask, own):
            if reward == "bleu":
                return bleu_reward(tokens, own.tokens, mask, own.mask, smooth=True)
            return cider_reward(tokens, own.tokens, mask, own.mask, self.tables.rewards.ngrams)

        rewards = jax.vmap(jax.vmap(score, (0, 0, None)))(*drawn.sentences, references)
        log_q = drawn.log_prob if self.phase.program.settings.sequence.weights == "ratio" else None
        return jax.vmap(lambda r, q: importance_weights(r, tau=0.5, log_proposal=q))(rewards, log_q)

    def equation_14(self):
        tokens, mask = self.batch.target
        logits = self.logits(tokens)
        total = self.sentence_losses(logits, tokens, mask).sum()
        if not self.parts.sampler:
            return total
        keys = jax.vmap(jax.random.fold_in, (0, None))(KEYS, 1)
        drawn, total = self.draw(keys), (1 - ALPHA) * total
        for index, weights in enumerate(self.weights(drawn).T):
            sample = take_rows(drawn.sentences, (slice(None), index))
            if self.parts.form == "lazy":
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
    (ours, _), expected = tiny.on_one_device(lambda: (setting.loss(), setting.equation_14()))()
    assert float(ours) == pytest.approx(float(expected), rel=1e-4)


def test_the_closed_form_equals_the_public_loss():
    setting = Setting("seq-closed-hamming-refs")

    def public():
        (tokens, mask), supports = setting.batch.target, setting.supports()
        one = jax.vmap(lambda *rest: lazy_hamming_loss(*rest, tau=TAU, alpha=ALPHA))
        return one(setting.logits(tokens), tokens, mask, supports).sum()

    (ours, _), expected = tiny.on_one_device(lambda: (setting.loss(), public()))()
    assert float(ours) == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("top_k", [0, 5])
def test_lazy_tok_seq_averages_to_its_closed_form(top_k):
    fields = {"p__token__top_k": top_k, "p__sequence__alpha": 1.0}
    closed = Setting("tok-seq-closed-hamming-batch", **fields)
    lazy = Setting("tok-seq-lazy-hamming-batch", p__sequence__samples=20, **fields)
    draws = jax.random.split(jax.random.key(1), (1000, len(KEYS)))
    (exact, closed_aux), (sampled, lazy_auxs) = tiny.on_one_device(
        lambda: (closed.loss(), jax.lax.map(lambda keys: lazy.loss(keys=keys), draws))
    )()
    standard_error = float(sampled.std()) / len(draws) ** 0.5
    assert standard_error < 1e-3 * exact
    assert float(sampled.mean()) == pytest.approx(float(exact), abs=3 * standard_error)
    pairs = closed_aux.metrics["replaced"], lazy_auxs.metrics["replaced"].sum(0)
    shares = [np.divide(*pair) for pair in pairs]
    assert shares[0] == pytest.approx(shares[1], abs=0.015)


def test_no_alpha_gives_the_mle_step_with_its_dropout():
    setting = Setting("tok-seq-cider-refs", 0.3, p__sequence__alpha=0.0, p__token__alpha=0.0)
    mle, _ = tiny.phase("captioning", "mle", model__dropout=0.3)
    (ours, _), (plain, _) = tiny.on_one_device(lambda: (setting.loss(), setting.loss(mle)))()
    assert float(ours) == pytest.approx(float(plain), rel=1e-6)


@pytest.mark.parametrize("support", ["all", "batch", "refs"])
def test_supports_hold_the_right_words_and_samples_keep_their_eos(support):
    setting = Setting(f"seq-edit-{support}")
    supports, drawn = tiny.on_one_device(lambda: (setting.supports(), setting.draw(KEYS)))()
    size, batch = setting.size, setting.batch
    texts = {
        "all": [np.arange(size)],
        "batch": [batch.target.tokens],
        "refs": batch.references.tokens,
    }
    for found, text in zip(supports, texts[support], strict=True):
        assert set(np.flatnonzero(found)) == set(np.ravel(text).tolist()) & set(range(4, size))
    tokens, mask = map(np.asarray, drawn.sentences)
    np.testing.assert_array_equal(tokens == EOS, mask & ~np.roll(mask, -1, -1))


@pytest.mark.parametrize(
    "loss",
    [
        "tok-seq-cider-refs",
        "tok-seq-lazy-bleu-batch",
        "tok-seq-closed-hamming-all",
        "seq-edit-refs",
        "seq-similar-batch",
    ],
)
def test_the_public_tok_seq_loss_is_the_trainers(loss):
    own = Setting(loss, data__min_count=1)
    batch, tables = own.batch, own.tables
    # The trainer never draws UNK, though its model may write it. So this model never does.
    drawable = Policy.over_words(own.size)
    lexicon = Lexicon(jnp.zeros((own.size, 1)), jnp.ones(own.size), drawable, EOS, 0)
    options = {"loss": loss, "references": batch.references, "tau": TAU}
    table = tables.token or tables.similar

    @jax.jit
    def public():
        given = options | {"ngrams": tables.rewards and tables.rewards.ngrams}
        return tok_seq_loss(KEYS, own.logits, *batch.target, lexicon, table, **given)

    own.parameters = jax.tree.map(
        lambda x: np.where(np.arange(own.size) == 3, -1e4, x) if x.shape == (own.size,) else x,
        own.parameters,
    )
    own.network = own.network._replace(parameters=own.parameters)
    total, aux = tiny.on_one_device(own.loss)()
    assert public() == pytest.approx(float(total / aux.divisor), rel=1e-5)
