"""The jitted library."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import nwsil
from benchmarks.width.cases import Call, Race, captions, case, ids, jitted, normal

_WORDS, _LENGTH, _KEY = 32_000, 20, partial(jax.random.key, 0)
_HALVINGS = "Each halving of the nucleus's bracket is a pass over the vocabulary."


def _transport(words: int, solver: Callable | None, pairs: int) -> Race:
    """Running words of captions, so that some match and some do not."""
    import ot

    text = [word for own in captions() for word in nwsil.tokenize(own[0])]
    vectors = nwsil.word_vectors(text[: 2 * pairs * words]).reshape(2, pairs, words, -1)
    mask = np.ones((pairs, words), bool)
    reward = partial(nwsil.wasserstein_reward, **{"solver": solver} if solver else {})
    ours = jitted(jax.vmap(reward), *vectors, mask, mask)

    def exact() -> np.ndarray:
        return np.array([1 - ot.emd2([], [], 1 - x @ y.T) for x, y in zip(*vectors, strict=True)])

    return Race(ours, exact, f"Error at most {np.abs(ours() - exact()).max():.0e}.")


for _words, _pairs in ((20, 40), (128, 4), (512, 1)):
    case(f"wasserstein_reward, {_words} words", "POT", _pairs)(partial(_transport, _words, None))
for _name in ("ipot", "sinkhorn"):
    case(f"wasserstein_reward by {_name}", "POT", 16)(
        lambda pairs, name=_name: _transport(20, getattr(nwsil, name), pairs)
    )


def _scratch(function: Callable, *arguments: object) -> float:
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def _loss(make: Callable[[], Callable], rows: int) -> Race:
    """With the gradient. `make` gives the loss of a batch's logits and tokens."""
    logits, tokens = normal(rows, _LENGTH, _WORDS), ids(_WORDS, rows, _LENGTH)
    ours = jax.value_and_grad(make())
    plain = jax.value_and_grad(
        lambda x, y: optax.softmax_cross_entropy_with_integer_labels(x, y).sum()
    )
    scratch = [_scratch(one, logits, tokens) / logits.nbytes for one in (ours, plain)]
    note = "Scratch is {:.1f} times the logits, and optax's {:.1f}.".format(*scratch)
    return Race(jitted(ours, logits, tokens), jitted(plain, logits, tokens), note)


def _each(loss: Callable, *rest: object, **options: object) -> Callable:
    """A sentence's loss, summed over a batch."""
    return lambda *batch: jax.vmap(lambda x, y: loss(x, y, y > 0, *rest, **options))(*batch).sum()


def _sparse_table() -> nwsil.TokenTable:
    return nwsil.token_table(normal(_WORDS, 8), tau=0.045, top_k=64)


def _lexicon() -> nwsil.Lexicon:
    return nwsil.Lexicon(
        normal(_WORDS, 64), jnp.ones(_WORDS), nwsil.Policy.over_words(_WORDS), 2, 0
    )


def _tok_seq() -> Callable:
    given, loss = (_lexicon(), _sparse_table()), "tok-seq-lazy-hamming-refs"
    return lambda x, y: nwsil.tok_seq_loss(_KEY(), lambda _: x, y, y > 0, *given, loss=loss)


for _name, _make in {
    "sequence_log_prob": lambda: _each(nwsil.sequence_log_prob),
    "token_smoothing_loss": lambda: _each(nwsil.token_smoothing_loss, _sparse_table(), alpha=0.3),
    "token_smoothing_loss, uniform": lambda: _each(nwsil.token_smoothing_loss, alpha=0.1),
    "lazy_hamming_loss": lambda: _each(nwsil.lazy_hamming_loss, np.arange(_WORDS) > 3, tau=0.1),
    "tok_seq_loss, lazy": _tok_seq,
}.items():
    case(_name, "optax", 7)(partial(_loss, _make))


def _decoding(decode: Callable, spread: float, rows: int, **options: object) -> Call:
    """The model only looks its logits up, so all the time is the decoder's."""

    def run(table: jax.Array) -> object:
        def step(state: jax.Array, tokens: jax.Array) -> tuple:
            return state, table[(tokens + state) % len(table)]

        policy = nwsil.Policy(jnp.ones(_WORDS, bool))
        return decode(step, jnp.arange(rows), policy, max_length=8, end=None, **options)

    return jitted(run, spread * normal(64, _WORDS))


def _beside_sampling(
    decode: Callable | None, rows: int, spread: float = 3, **options: object
) -> Race:
    sample = partial(nwsil.sample, _KEY())
    return Race(
        _decoding(decode or sample, spread, rows, **options),
        _decoding(sample, spread, rows * options.get("beam_size", 1)),
    )


for _name, _options in {
    "sample, top_p": {"top_p": 0.9},
    "sample, top_p, flat logits": {"top_p": 0.9, "spread": 1},
    "sample, top_k": {"top_k": 50},
}.items():
    case(_name, "sample", 16, _HALVINGS * ("top_p" in _name))(
        partial(_beside_sampling, None, **_options)
    )
case("greedy_decode", "sample", 16)(partial(_beside_sampling, nwsil.greedy_decode))
case("beam_search", "sample, as many rows", 4)(
    partial(_beside_sampling, nwsil.beam_search, beam_size=4)
)


def _donating(step: Callable, state: object) -> Call:
    compiled, held = jax.jit(step, donate_argnums=0), [state]

    def call() -> None:
        held[0], _ = jax.block_until_ready(compiled(held[0]))

    return call


@case("wsil_step, donated", "a buffer of 1,000", 100_000)
def _wsil_step(inputs: int) -> Race:
    samples, truths = (ids(_WORDS, 16, 5, _LENGTH, seed=seed) for seed in (0, 1))
    lexicon = _lexicon()

    def step(buffer: nwsil.ReplayBuffer) -> tuple:
        batch = 7 * jnp.arange(16), (samples, samples > 0), (truths, truths > 0), lexicon
        found = nwsil.wsil_step(buffer, *batch)
        return found.buffer, found[:3]

    buffers = (nwsil.ReplayBuffer.empty(inputs=n, size=5, length=_LENGTH) for n in (inputs, 1000))
    return Race(*(_donating(step, buffer) for buffer in buffers))


@case("ReplayPool.add, donated", "a pool of 1,000", 100_000, "It reads each slot's digest once.")
def _pool_add(size: int) -> Race:
    def full(size: int) -> nwsil.ReplayPool:
        pool = nwsil.ReplayPool.empty(size=size, length=_LENGTH)
        digests = jax.random.bits(_KEY(), pool.digests.shape)
        return pool._replace(
            lengths=pool.lengths + 1, scores=jnp.array(normal(size)), digests=digests
        )

    tokens, scores = ids(_WORDS, 80, _LENGTH), normal(80)

    def step(pool: nwsil.ReplayPool) -> tuple:
        offers = jax.lax.optimization_barrier((tokens, tokens > 0, scores))
        return pool.add(*offers), None

    return Race(_donating(step, full(size)), _donating(step, full(1000)))


@case("token_table, sparse", "its products", 2000, "Picking the nearest words outweighs few.")
def _token_table(words: int) -> Race:
    vectors = jnp.array(normal(words, 256))

    def products(vectors: jax.Array) -> jax.Array:
        blocks = vectors.reshape(-1, 100, 256)
        return jax.lax.map(lambda own: jax.lax.optimization_barrier(vectors @ own.T)[0], blocks)

    table = partial(nwsil.token_table, vectors, tau=0.045, top_k=64)
    return Race(lambda: jax.block_until_ready(table()), jitted(products, vectors))


def _mapped(function: Callable, rows: int) -> Race:
    """`function(key, tokens, references)` of each example."""
    batch = jax.random.split(_KEY(), rows), ids(9000, rows, _LENGTH), ids(9000, rows, 5, _LENGTH)
    return Race(jitted(jax.vmap(function), *batch))


def _small_functions() -> dict[str, Callable]:
    support, vectors, table = np.arange(9000) > 3, normal(9000, 64), partial(ids, 9000, 999, 5, 12)

    def rows(tokens: jax.Array) -> jax.Array:
        return jnp.asarray(vectors)[tokens]

    def gap(y: jax.Array, others: jax.Array) -> jax.Array:
        even = jnp.full(_LENGTH, 1 / _LENGTH)
        return nwsil.optimality_gap(rows(y) @ rows(others[0]).T, even, even, jnp.diag(even))

    def weights(y: jax.Array, others: jax.Array) -> tuple:
        rewards, similarity = rows(y)[:, 0], rows(others).mean(-1).T
        return (
            nwsil.advantages(rewards, baseline="leave_one_out"),
            nwsil.importance_weights(rewards, tau=0.5),
            nwsil.direct_imitation_weights(rewards, y > 0, rewards.mean()),
            nwsil.indirect_imitation_bonus(similarity, similarity),
        )

    def cider(y: jax.Array, others: jax.Array) -> jax.Array:
        with jax.ensure_compile_time_eval():
            ngrams = nwsil.ngram_table(table(), table() > 0)
        return nwsil.cider_reward(y, others, y > 0, others > 0, ngrams)

    return {
        "nested_wasserstein_reward": lambda _, y, x: nwsil.nested_wasserstein_reward(
            rows(x + 1), rows(x), x > 0, x > 0
        ),
        "wasserstein_f_reward": lambda _, y, x: nwsil.wasserstein_f_reward(
            rows(y), rows(x[1]), y > 0, y > 0
        ),
        "optimality_gap": lambda _, y, x: gap(y, x),
        "cider_reward": lambda _, y, x: cider(y, x),
        "bleu_reward": lambda _, y, x: nwsil.bleu_reward(y, x, y > 0, x > 0),
        "sample_hamming": lambda key, y, _: nwsil.sample_hamming(key, y, y > 0, support, tau=0.1),
        "sample_edit": lambda key, y, _: nwsil.sample_edit(key, y, y > 0, support, tau=0.1),
        "sample_similar": lambda key, y, x: nwsil.sample_similar(
            key, y, y > 0, support, y[:, None] + jnp.arange(5), x.T / 9000, tau=0.1
        ),
        "advantages and the other weights": lambda _, y, x: weights(y, x),
    }


for _name, _function in _small_functions().items():
    case(_name, "", 64)(partial(_mapped, _function))
