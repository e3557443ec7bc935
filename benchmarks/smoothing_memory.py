"""What sparse token smoothing adds to the memory of a step, at a large vocabulary.

python -m benchmarks.smoothing_memory [--words=50000] [--top-k=64]

Sizes are those of the compiled programs' buffers, as XLA reports them.
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from nwsil.objectives.likelihood import OutputLayer, Targets, weighted_nll
from nwsil.objectives.token_smoothing import smooth_by_table
from nwsil.objectives.token_table import TokenTable, token_table
from nwsil.sampling.policy import Policy

_PLACES, _DIM = 64 * 50, 256


def loss(hidden: Array, output: OutputLayer, tokens: Array, table: TokenTable | None) -> Array:
    targets = Targets.one_hot(tokens, tokens > 0)
    if table is not None:
        targets, _ = smooth_by_table(targets, table, 0.3)
    policy = Policy.over_words(len(output.bias))
    return weighted_nll(hidden, output, targets, (tokens > 0).sum(), policy)


def megabytes(function: jax.stages.Wrapped, *arguments: object) -> tuple[float, float, float]:
    """Of the arguments, the scratch space and the results."""
    sizes = function.lower(*arguments).compile().memory_analysis()
    parts = sizes.argument_size_in_bytes, sizes.temp_size_in_bytes, sizes.output_size_in_bytes
    return tuple(part / 1e6 for part in parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=50_000)
    parser.add_argument("--top-k", type=int, default=64)
    options = parser.parse_args()

    floats = partial(jax.ShapeDtypeStruct, dtype=jnp.float32)
    vectors, counts = floats((options.words, _DIM)), floats((options.words,))
    build = jax.jit(lambda x, f: token_table(x, tau=0.045, counts=f, top_k=options.top_k))
    given, scratch, table = megabytes(build, vectors, counts)
    print(f"The table holds {table:.1f} MB; a dense one would hold {4e-6 * options.words**2:.0f}.")
    print(f"Building it needs {scratch:.1f} MB of scratch, beside {given:.1f} MB of vectors.")

    tokens = jax.ShapeDtypeStruct((_PLACES,), jnp.int32)
    batch = floats((_PLACES, _DIM)), OutputLayer(vectors, counts), tokens
    step = jax.jit(jax.value_and_grad(loss, (0, 1)))
    plain = sum(megabytes(step, *batch, None))
    smoothed = sum(megabytes(step, *batch, build.eval_shape(vectors, counts)))
    print(f"The loss and its gradient on {_PLACES} places: {plain:.1f} MB for MLE,", end=" ")
    print(f"and {smoothed - plain:.1f} MB more with smoothing, table included.")


if __name__ == "__main__":
    main()
