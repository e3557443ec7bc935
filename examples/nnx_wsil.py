"""WSIL in your own loop, on a Flax NNX language model with a subword tokenizer.

python examples/nnx_wsil.py

The model learns by likelihood to continue a one-word prompt, and then by WSIL.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from tokenizers import SentencePieceBPETokenizer

import nwsil

SCENES = {
    "dog": ["a dog sleeps on a couch", "a puppy rests on a sofa"],
    "man": ["a man rides a bicycle", "a guy on a bike"],
    "boat": ["a boat on the sea", "a ship crosses the ocean"],
    "child": ["a child eats a cake", "a kid with a pie"],
}
WIDTH, LENGTH, SAMPLES = 32, 16, 6

tokenizer = SentencePieceBPETokenizer()
texts = [text for group in SCENES.values() for text in group]
tokenizer.train_from_iterator(texts, 70, 1, special_tokens=[], show_progress=False)
tokenizer.add_special_tokens([*(f"<{name}>" for name in SCENES), "</s>", "<pad>"])
EOS, PAD, SIZE = *map(tokenizer.token_to_id, ("</s>", "<pad>")), tokenizer.get_vocab_size()
prompts = jnp.array([tokenizer.token_to_id(f"<{name}>") for name in SCENES])
rows = [[*tokenizer.encode(text).ids, EOS, *[PAD] * LENGTH][:LENGTH] for text in texts]
targets = jnp.array(rows).reshape(len(SCENES), -1, LENGTH)
references, ids = (targets, targets != PAD), jnp.arange(len(SCENES))
vectors = nwsil.word_vectors([tokenizer.decode([token]) for token in range(SIZE)])
policy = nwsil.Policy(~np.isin(np.arange(SIZE), [PAD, *prompts]))


class Model(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.tokens = nnx.Embed(SIZE, WIDTH, rngs=rngs)
        self.places = nnx.Embed(LENGTH, WIDTH, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, WIDTH, rngs=rngs, keep_rngs=False)
        self.hidden = nnx.Linear(WIDTH, 4 * WIDTH, rngs=rngs)
        self.output = nnx.Linear(4 * WIDTH, SIZE, rngs=rngs)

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

    return step, cache, policy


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
    model: Model, optimizer: nnx.Optimizer, buffer: nwsil.ReplayBuffer, key: jax.Array
) -> nwsil.ReplayBuffer:
    bounds = {"max_length": LENGTH, "start": prompts.repeat(SAMPLES), "end": EOS, "pad": PAD}
    samples = nwsil.sample(key, *decoder(model, len(prompts) * SAMPLES), **bounds)
    tokens, mask, weights, buffer = nwsil.wsil_step(
        buffer, ids, samples, references, vectors, end=EOS
    )
    gradient = nnx.grad(lambda model: -(weights * log_probs(model, tokens, mask)).mean())(model)
    optimizer.update(model, gradient)
    return buffer


@nnx.jit
def best_beams(model: Model) -> jax.Array:
    bounds = {"max_length": LENGTH, "start": prompts, "end": EOS, "pad": PAD}
    found = nwsil.beam_search(
        *decoder(model, len(prompts)), beam_size=3, length_penalty=1, **bounds
    )
    return found.tokens[:, 0]


def report(model: Model, after: str) -> None:
    written = tokenizer.decode_batch(best_beams(model).tolist())
    score = nwsil.score(written, list(SCENES.values()), metrics="Wasserstein").metrics
    print(f"After {after}, Wasserstein is {score['Wasserstein']:.0f}: {written}")


def main() -> None:
    model = Model(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(5e-3), wrt=nnx.Param)
    for _ in range(25):
        likelihood_update(model, optimizer)
    report(model, "a little likelihood")
    optimizer = nnx.Optimizer(model, optax.adam(2e-3), wrt=nnx.Param)
    buffer = nwsil.ReplayBuffer.empty(inputs=len(SCENES), size=3, length=LENGTH)
    for key in jax.random.split(jax.random.key(0), 200):
        buffer = wsil_update(model, optimizer, buffer, key)
    report(model, "WSIL")


if __name__ == "__main__":
    main()
