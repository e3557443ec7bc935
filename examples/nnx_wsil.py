"""WSIL in your own loop, on a Flax NNX language model with BERT's tokenizer.

pip install transformers; python examples/nnx_wsil.py

The model learns by likelihood to continue a one-word prompt, and then by WSIL.
"""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from transformers import AutoTokenizer

import nwsil

SCENES = {
    "dog": ["a dog sleeps on a couch", "a puppy rests on a sofa"],
    "man": ["a man rides a bicycle", "a guy on a bike"],
    "boat": ["a boat on the sea", "a ship crosses the ocean"],
    "child": ["a child eats a cake", "a kid with a pie"],
}
WIDTH, LENGTH, SAMPLES = 32, 8, 6

tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
lexicon = nwsil.lexicon(tokenizer, SCENES.values())
SIZE = len(tokenizer)
prompts = jnp.array(tokenizer.convert_tokens_to_ids(list(SCENES)))
texts = [text for group in SCENES.values() for text in group]
rows = tokenizer(texts, padding="max_length", max_length=1 + LENGTH)["input_ids"]
targets = jnp.array(rows)[:, 1:].reshape(len(SCENES), -1, LENGTH)  # Without [CLS]; [SEP] is EOS.
references, ids = (targets, targets != lexicon.pad), jnp.arange(len(SCENES))
policy = lexicon.policy


class Model(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.tokens = nnx.Embed(SIZE, WIDTH, rngs=rngs)
        self.places = nnx.Embed(LENGTH, WIDTH, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, WIDTH, rngs=rngs, keep_rngs=False)
        self.hidden = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.output = nnx.Linear(WIDTH, SIZE, rngs=rngs)

    def __call__(self, tokens: jax.Array, *, decode: bool = False) -> jax.Array:
        first = self.attention.cache_index[...] if decode else 0
        x = self.tokens(tokens) + self.places(first + jnp.arange(tokens.shape[-1]))
        mask = None if decode else nnx.make_causal_mask(tokens)
        return self.output(nnx.gelu(self.hidden(x + self.attention(x, mask=mask, decode=decode))))


def decoder(model: Model, rows: int) -> tuple:
    """nwsil's `step` and its state: NNX's cache, whose index is a scalar that all rows share."""
    model = nnx.clone(model)
    model.attention.init_cache((rows, LENGTH, WIDTH))
    graph, cache, rest = nnx.split(model, nnx.Cache, ...)

    def step(cache: nnx.State, tokens: jax.Array) -> tuple[nnx.State, jax.Array]:
        model = nnx.merge(graph, cache, rest, copy=True)
        logits = model(tokens[:, None], decode=True)[:, 0]
        return nnx.state(model, nnx.Cache), logits

    return step, cache


def log_probs(model: Model, tokens: jax.Array, mask: jax.Array) -> jax.Array:
    """Of `[prompts, count, length]` sentences."""
    first = jnp.broadcast_to(prompts[:, None, None], (*tokens.shape[:2], 1))
    logits = model(jnp.concatenate([first, tokens[..., :-1]], -1))
    each = jax.vmap(nwsil.sequence_log_prob, (0, 0, 0, None))
    return jax.vmap(each, (0, 0, 0, None))(logits, tokens, mask, policy)


@nnx.jit
def likelihood_update(model: Model, optimizer: nnx.Optimizer) -> None:
    optimizer.update(model, nnx.grad(lambda model: -log_probs(model, *references).mean())(model))


@nnx.jit
def wsil_update(
    model: Model,
    optimizer: nnx.Optimizer,
    buffer: nwsil.ReplayBuffer,
    key: jax.Array,
    lexicon: nwsil.Lexicon,
) -> nwsil.ReplayBuffer:
    bounds = lexicon.decoding(LENGTH) | {"start": prompts.repeat(SAMPLES)}
    samples = nwsil.sample(key, *decoder(model, len(prompts) * SAMPLES), **bounds)
    tokens, mask, weights, buffer = nwsil.wsil_step(buffer, ids, samples, references, lexicon)
    gradient = nnx.grad(lambda model: -(weights * log_probs(model, tokens, mask)).mean())(model)
    optimizer.update(model, gradient)
    return buffer


@nnx.jit
def best_beams(model: Model) -> jax.Array:
    bounds = lexicon.decoding(LENGTH) | {"start": prompts}
    found = nwsil.beam_search(
        *decoder(model, len(prompts)), beam_size=3, length_penalty=1, **bounds
    )
    return found.tokens[:, 0]


def report(model: Model, after: str) -> None:
    written = tokenizer.batch_decode(best_beams(model).tolist(), skip_special_tokens=True)
    score = nwsil.score(written, list(SCENES.values()), metrics="Wasserstein").metrics
    print(f"After {after}, Wasserstein is {score['Wasserstein']:.0f}: {written}")


def main() -> None:
    model = Model(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
    for _ in range(30):
        likelihood_update(model, optimizer)
    report(model, "a little likelihood")
    optimizer = nnx.Optimizer(model, optax.adam(2e-3), wrt=nnx.Param)
    buffer = nwsil.ReplayBuffer.empty(inputs=len(SCENES), size=3, length=LENGTH)
    for key in jax.random.split(jax.random.key(0), 100):
        buffer = wsil_update(model, optimizer, buffer, key, lexicon)
    report(model, "WSIL")


if __name__ == "__main__":
    main()
