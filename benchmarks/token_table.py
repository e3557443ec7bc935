"""The time of a sparse `token_table`, beside that of its matrix products alone.

python -m benchmarks.token_table [--tokens 50257] [--rounds 3]
"""

import argparse

import jax
import jax.numpy as jnp

import nwsil
from benchmarks import harness

_ROWS = 96


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=50_257)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    vectors = jax.random.normal(jax.random.key(0), (options.tokens, 256))

    @jax.jit
    def block(vectors: jax.Array, first: int) -> jax.Array:
        own = jax.lax.dynamic_slice_in_dim(vectors, first, _ROWS)
        # One number of each row is read, so that the result stays in XLA's scratch memory.
        products = jax.lax.optimization_barrier(jnp.matmul(vectors, own.T, precision="highest"))
        return products[0]

    def products() -> None:
        for first in range(0, options.tokens, _ROWS):
            block(vectors, first).block_until_ready()

    def table() -> None:
        jax.block_until_ready(nwsil.token_table(vectors, tau=0.045, top_k=64))

    times = harness.milliseconds({"products": products, "table": table}, options.rounds)
    for name, values in times.items():
        print(f"{name}: {harness.spread(values / 1000)} s")
    print(f"The table takes {harness.spread(times['table'] / times['products'], 2)} times as long.")


if __name__ == "__main__":
    main()
