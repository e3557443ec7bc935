"""Arguments that cannot be right are refused, and banned tokens get no mass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr

import nwsil

WORDS = 8
RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(WORDS, 3)).astype(np.float32)
LOGITS = RNG.normal(size=(3, WORDS)).astype(np.float32)
TOKENS, MASK = np.array([4, 5, 2]), np.ones(3, bool)
POLICY = nwsil.Policy(np.arange(WORDS) != 7)
LEXICON = nwsil.Lexicon(VECTORS, np.ones(WORDS, np.float32), POLICY, 2, 0)
PAIRS = np.tile(TOKENS, (1, 2, 1)), np.ones((1, 2, 3), bool)


def step(state, _):
    return state, jnp.zeros((len(state), WORDS))


def sample(**keywords):
    return nwsil.sample(jax.random.key(0), step, np.zeros(2), POLICY, max_length=3, **keywords)


def wsil(samples=PAIRS, **keywords):
    buffer = nwsil.ReplayBuffer.empty(inputs=1, size=1, length=3)
    return nwsil.wsil_step(buffer, np.arange(1), samples, PAIRS, VECTORS, **keywords)


def tok_seq(logits=LOGITS, table=None, **keywords):
    batch = TOKENS[None], MASK[None], LEXICON, table
    return nwsil.tok_seq_loss(jax.random.key(0), lambda _: logits[None], *batch, **keywords)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample(start=np.zeros(3, int)), "`start` must be one value or 2"),
        (lambda: sample(greedy=np.zeros(3, bool)), "`greedy` must be"),
        (lambda: sample(budget=np.ones(3, int)), "`budget` must be"),
        (lambda: sample(prefix=(np.ones((2, 2), int), np.ones((2, 2), bool))), "`prefix`"),
        (lambda: sample(end=[2, 7]), "bans the EOS id 7"),
        (lambda: wsil(masses=np.ones(2)), r"`masses` must have shape \[vocabulary=8\]"),
        (lambda: wsil(rewards=np.ones(3)), "one for each sample"),
        (lambda: wsil((PAIRS[0], PAIRS[1][:, :1])), "tokens and mask must both be"),
        (lambda: wsil(variant="wsil"), "`variant` is"),
        (lambda: wsil(rank_by="rewards"), "give `rewards`"),
        (lambda: tok_seq(), "needs `table="),
        (lambda: tok_seq(loss="seq-cider-refs"), "needs `ngrams`"),
        (lambda: tok_seq(loss="tokseq"), "^loss is 'tokseq'"),
        (lambda: tok_seq(LOGITS[:, :7], loss="mle"), "vocabulary=8"),
        (lambda: tok_seq(loss="seq-bleu-all", rewards=np.ones((1, 2))), "given samples"),
        (lambda: nwsil.token_smoothing_loss(LOGITS, TOKENS, MASK, alpha=3), "from 0 to 1"),
        (lambda: nwsil.importance_weights(np.ones(2), tau=0), "above 0"),
        (lambda: nwsil.lexicon("gpt2"), "is a str"),
    ],
)
def test_it_is_refused(call, message):
    with pytest.raises((ValueError, nwsil.InputError), match=message):
        call()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize("decoder", ["greedy_decode", "beam_search", "soft_argmax_decode"])
def test_an_eos_that_the_policy_bans_is_refused(decoder, wrap):
    options = {"max_length": 3, "end": 1} | ({"beam_size": 2} if "beam" in decoder else {})
    with pytest.raises(ValueError, match="bans the EOS id 1"):
        wrap(lambda x: getattr(nwsil, decoder)(step, x, nwsil.Policy.over_words(WORDS), **options))(
            np.zeros(2)
        )


def table_of(top_k):
    return None if top_k is None else nwsil.token_table(VECTORS, tau=0.3, top_k=top_k)


def losses(policy):
    support = np.arange(WORDS) > 2
    return [
        lambda *x: nwsil.sequence_log_prob(*x, policy),
        lambda *x: nwsil.token_smoothing_loss(*x, alpha=0.1, policy=policy),
        lambda *x: nwsil.token_smoothing_loss(*x, table_of(3), alpha=0.1, policy=policy),
        lambda *x: nwsil.lazy_hamming_loss(*x, support, tau=0.5, policy=policy),
    ]


def test_a_banned_or_masked_target_gives_nan():
    masked = LOGITS.copy()
    masked[1, 5] = -1e9
    for with_policy, without in zip(losses(POLICY), losses(None), strict=True):
        assert np.isfinite(with_policy(LOGITS, TOKENS, MASK))
        assert np.isnan(with_policy(LOGITS, np.array([4, 7, 2]), MASK))
        assert np.isnan(without(masked, TOKENS, MASK))
        assert np.isfinite(without(masked, TOKENS, np.array([True, False, True])))
    assert np.isnan(tok_seq(masked, loss="seq-hamming-all"))


@pytest.mark.parametrize("top_k", [None, 0, 5])
@pytest.mark.parametrize(
    ("dtype", "least"),
    [("float32", -1e9), ("bfloat16", -1e9), ("float16", -65504), ("float32", -np.inf)],
)
def test_smoothing_is_renormalised_over_what_each_place_can_write(top_k, dtype, least):
    usable = np.tile(POLICY.allowed, (3, 1))
    usable[0, 6] = usable[1, [0, 3]] = False
    logits = jnp.where(usable | ~POLICY.allowed, LOGITS, least).astype(dtype)
    table, target = table_of(top_k), np.ones((3, WORDS))
    if top_k is not None:
        target = np.zeros((3, WORDS))
        words = np.tile(np.arange(WORDS), (3, 1)) if table.words is None else table.words[TOKENS]
        np.put_along_axis(target, np.asarray(words), table.mass[TOKENS], 1)
    target = target * usable / (target * usable).sum(1, keepdims=True)
    log_p = log_softmax(np.where(usable, np.asarray(logits, float), -np.inf), 1)
    smoothed = rel_entr(target, np.exp(log_p)).sum()
    smoothed += np.log(usable.sum(1)).sum() if top_k is None else 0  # That is a cross-entropy.
    expected = 0.3 * smoothed - 0.7 * log_p[range(3), TOKENS].sum()
    found, gradient = jax.value_and_grad(nwsil.token_smoothing_loss)(
        logits, TOKENS, MASK, table, alpha=0.3, policy=POLICY
    )
    assert found == pytest.approx(expected, rel=1e-4) and not gradient[~usable].any()
    kind = "uniform" if top_k is None else "tok"
    assert 3 * tok_seq(logits, table, loss=kind, token_alpha=0.3) == pytest.approx(expected, 1e-4)
    for form in ("", "-lazy", "-closed"):
        assert tok_seq(logits, table, loss=f"{kind}-seq{form}-hamming-all", tau=5.0, samples=8) < 9


def test_lazy_hamming_draws_no_banned_or_masked_token():
    logits = np.where(np.arange(WORDS) == 6, -1e9, LOGITS)
    found = nwsil.lazy_hamming_loss(
        logits, TOKENS, MASK, np.arange(WORDS) > 2, tau=1, policy=POLICY
    )
    expected = nwsil.lazy_hamming_loss(LOGITS[:, :6], TOKENS, MASK, np.arange(6) > 2, tau=1)
    assert found == pytest.approx(float(expected), rel=1e-5)
