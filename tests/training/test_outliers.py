"""One very long caption, or an image with very many, may cost its own batches only."""

import json
from collections import Counter

import jax
import numpy as np
import pytest

from nwsil.algorithms.base import Groups
from nwsil.algorithms.rewards import score
from nwsil.arrays import LONG_SENTENCE, take_rows
from nwsil.data.batches import padded_sizes
from tests.training import tiny

LONG, CROWDED = 3, 7
WORDS = ["a", "dog", "cat", "on", "the", "sofa", "runs", "sleeps", "red", "grass"]


@pytest.fixture(scope="module")
def phase(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("outliers"), np.random.default_rng(0)
    for split, ids in {"train": range(40), "val": [40], "test": [41]}.items():
        lines = []
        for image in ids:
            lengths = {LONG: [300, 6], CROWDED: [5] * 30}.get(image, [4, 5, 6])
            captions = [" ".join(rng.choice(WORDS, length)) for length in lengths]
            objects = [{"label": WORDS[image % 3], "box": [0.5] * 4}]
            lines.append(json.dumps({"id": image, "captions": captions, "objects": objects}))
        (folder / f"{split}.jsonl").write_text("\n".join(lines))
    fields = {"data__dir": str(folder), "p__reward__wasserstein": 1.0, "p__reward__bleu": 1.0}
    return tiny.phase("captioning", "wsil-d", shapes_only=True, **fields)[0]


def test_padded_sizes_are_few_large_enough_and_never_far_too_large():
    rng = np.random.default_rng(0)
    for _ in range(100):
        needed = np.minimum(5 + rng.pareto(1.5, 200) * 5, 1000).astype(int)
        sizes, usual = padded_sizes(needed), np.quantile(needed, 0.9)
        assert (needed <= sizes).all() and (sizes <= 3 * 1.25 * np.maximum(needed, usual)).all()
        assert len(set(sizes)) <= 5 and len(set(sizes[needed <= usual])) == 1


def test_only_an_outliers_batch_is_larger_on_every_host_and_nothing_is_cut(phase):
    for step in range(20):
        batch = phase.stream.batch(step)
        shape = 30 if CROWDED in batch.ids else 3, 301 if LONG in batch.ids else 7
        assert batch.references.mask.shape == (4, *shape)
        assert phase.stream.batch(step, slice(2)).references.mask.shape == (2, *shape)
        tokens = [{LONG: 308, CROWDED: 180}.get(image, 18) for image in batch.ids]
        assert batch.references.mask.sum((1, 2)).tolist() == tokens


def test_calls_hold_every_step_once_and_in_order(phase):
    calls = phase.batches(0, 10)
    steps = [int(np.asarray(call.steps)[0]) for call in calls]
    ids = [
        np.asarray(c.batches.ids).reshape(4, -1)[:, :n] for c, n in zip(calls, steps, strict=True)
    ]
    assert len(Counter(call.batches.references.mask.shape for call in calls)) > 1
    np.testing.assert_array_equal(np.hstack(ids).T, [phase.stream.batch(n).ids for n in range(10)])


def test_rewards_beside_a_very_long_reference_are_those_of_the_whole_batch(phase, monkeypatch):
    batch = next(x for x in map(phase.stream.batch, range(10)) if LONG in x.ids)
    assert batch.references.mask.shape[-1] > LONG_SENTENCE
    sentences = Groups(samples=take_rows(batch.references, np.s_[::-1, :2, :10]))
    arguments = phase.program.algorithm.tables, sentences, batch.references
    found = jax.jit(lambda *x: score(*x, nested=True))(*arguments)
    for module in ("algorithms.rewards", "arrays"):
        monkeypatch.setattr(f"nwsil.{module}.LONG_SENTENCE", 1000)
    jax.clear_caches()
    expected = jax.jit(lambda *x: score(*x, nested=True))(*arguments)
    assert expected.task.samples.min() > 0
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-4), found, expected)
