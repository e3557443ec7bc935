"""Times the Wasserstein rewards of 400 pairs of COCO captions, beside POT's two ways.

python -m benchmarks.transport

Each of 80 validation images gives one caption, against five references of the next image or its
own. All start from token ids and a table of vectors. POT's batched solver gets the fastest of
several settings that reach a mean error of 0.002.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import ot

from benchmarks import harness
from nwsil import tokenize, word_vectors
from nwsil.arrays import Sequences
from nwsil.data.batches import Ragged
from nwsil.data.captions.load import load_caption_data
from nwsil.data.tokenizers.vocabulary import Vocabulary
from nwsil.rewards.wasserstein import Meanings, pairwise_rewards

_IMAGES, _REFERENCES, _ERROR = 80, 5, 0.002
_SETTINGS = [
    *({"method": "sinkhorn", "reg": reg} for reg in (0.005, 0.01, 0.014)),
    *({"method": "proximal", "inner_reg": step} for step in (0.3, 0.6)),
]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    images = [
        list(map(tokenize, x[:_REFERENCES])) for x in load_caption_data().splits["val"].captions
    ]
    vocabulary = Vocabulary.build(itertools.chain(*images[: _IMAGES + 1]))
    vectors = word_vectors(vocabulary.words)
    xs = [vocabulary.encode(images[n + n % 2][0]) for n in range(_IMAGES)]
    ys = [vocabulary.encode(words) for image in images[:_IMAGES] for words in image]

    def padded(sentences: list[list[int]]) -> Sequences:
        rows = np.arange(len(sentences)).reshape(_IMAGES, -1)
        return Sequences(*Ragged.of(sentences).padded(rows, max(map(len, sentences))))

    x, y, compiled = padded(xs), padded(ys), jax.jit(pairwise_rewards)
    lexicon = jax.device_put(Meanings(vectors, np.ones(len(vectors), np.float32)))

    def ours() -> np.ndarray:
        return np.ravel(compiled(lexicon, x, y)[0])

    def looped() -> np.ndarray:
        costs = (1 - vectors[xs[n // _REFERENCES]] @ vectors[one].T for n, one in enumerate(ys))
        return np.array([1 - ot.emd2([], [], cost) for cost in costs])

    def batched(**settings: object) -> np.ndarray:
        cost = 1 - vectors[x.tokens] @ vectors[y.tokens].swapaxes(-1, -2)
        # Its solvers give NaN for a mass of 0, so padding gets next to none.
        a, b = (side.mask / side.lengths[..., None] + 1e-12 for side in (x, y))
        a, b = np.repeat(a[:, 0], _REFERENCES, 0), b.reshape(len(ys), -1)
        cost = cost.reshape(len(ys), *cost.shape[2:]).astype(float)
        return 1 - np.sum(ot.solve_batch(cost, a=a, b=b, **settings).plan * cost, (1, 2))

    exact = looped()

    def error(solve: Callable[[], np.ndarray]) -> float:
        return float(np.abs(solve() - exact).mean())

    warnings.simplefilter("ignore")
    rivals = {}
    for settings in _SETTINGS:
        for steps in (30, 50, 100, 200, 400):
            solve = partial(batched, max_iter=steps, **settings)
            if error(solve) <= _ERROR:
                rivals[f"solve_batch, {settings}, {steps} steps"] = solve
                break
    trial = harness.milliseconds(rivals, 2)
    fastest = min(rivals, key=lambda name: trial[name].min())
    calls = {"nwsil": ours, "a loop over emd2": looped, fastest: rivals[fastest]}
    errors = {name: error(solve) for name, solve in calls.items()}
    times = harness.milliseconds(calls, 20)
    for name, values in times.items():
        ratio = harness.spread(values / times["nwsil"])
        print(f"{name}: error {errors[name]:.4f}, {harness.spread(values)} ms, {ratio} of ours")


if __name__ == "__main__":
    main()
