import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nwsil.arrays import divide, true_first
from nwsil.packing import Packing, fold_chunks, shrinking_widths, use_layout


def test_packing_lists_live_tokens_step_by_step_longest_row_first():
    @jax.jit
    @jax.vmap
    def there_and_back(mask):
        packing = Packing.of(mask)
        packed = packing.pack(jnp.asarray(values))
        spoilt = jnp.where(packing.mask[:, None], packed, jnp.nan)
        return packed, packing.mask, packing.unpack(spoilt)

    values = np.arange(1, 25, dtype=np.float32).reshape(4, 3, 2)
    every_lengths = np.array(list(itertools.product(range(4), repeat=4)))
    masks = np.arange(3) < every_lengths[..., None]
    results = jax.device_get(there_and_back(masks))
    for lengths, mask, packed, live, unpacked in zip(every_lengths, masks, *results, strict=True):
        rows = np.argsort(-lengths, kind="stable")
        expected = [values[row, t].tolist() for t in range(3) for row in rows if mask[row, t]]
        assert packed[: len(expected)].tolist() == expected
        assert_array_equal(live, np.arange(12) < len(expected))
        assert_array_equal(unpacked, values * mask[..., None])


def test_widths_start_at_the_batch_and_shrink_to_nothing():
    for rows in range(1, 500):
        widths, narrower = zip(*shrinking_widths(rows), strict=True)
        assert widths[0] == rows
        assert narrower == (*widths[1:], 0)
        assert all(a > b for a, b in zip(widths, narrower, strict=True))
    assert len(shrinking_widths(96)) > 1


@pytest.mark.parametrize("capacity", [3, 14, 37])
def test_chunks_visit_each_live_place_once_and_little_else(capacity):
    values = np.arange(1, capacity + 1, dtype=np.float32)

    def body(chunk, totals):
        total, written, work = totals
        read = chunk.read(values)
        added = chunk.write(written, chunk.read(written) + read)
        return total + chunk.keep(read).sum(), added, work + chunk.size

    @jax.jit
    def fold(count):
        return fold_chunks(body, (0.0, jnp.zeros(capacity), 0), count, capacity, (8, 4))

    for count in range(capacity + 1):
        total, written, work = jax.device_get(fold(count))
        assert total == values[:count].sum()
        assert_array_equal(written, values * (values <= count))
        assert work < count + 4


def test_true_first_is_a_stable_sort():
    flags = np.array(list(itertools.product([False, True], repeat=5)))
    assert_array_equal(jax.jit(jax.vmap(true_first))(flags), np.argsort(~flags, kind="stable"))


def test_division_by_zero_gives_zero_and_no_gradient():
    quotient = jax.jit(jax.vmap(jax.value_and_grad(divide, (0, 1))))
    values, gradients = quotient(np.float32([6, 6, 0]), np.float32([2, 0, 0]))
    assert_array_equal([values, *gradients], [[3, 0, 0], [0.5, 0, 0], [-1.5, 0, 0]])


def test_the_dense_grid_packs_unpacks_and_mirrors_as_the_packing_does():
    values = np.arange(1, 25, dtype=np.float32).reshape(4, 3, 2)
    mask = np.arange(3) < np.array([[2], [0], [3], [1]])
    mirrored = np.zeros_like(values)
    for row, length in enumerate(mask.sum(1)):
        mirrored[row, :length] = values[row, :length][::-1]
    for layout in ("packed", "dense"):
        with use_layout(layout):
            packing = Packing.of(mask)
        assert packing.size == (12 if layout == "dense" else 6)
        packed = packing.pack(values)
        assert_array_equal(packed, values[packing.row, packing.time])
        assert_array_equal(packing.unpack(packed), values * mask[..., None])
        assert_array_equal(packing.unpack(packed[packing.mirror()]), mirrored)


@pytest.mark.parametrize(("capacity", "blocks"), [(3, 4), (14, 4), (37, 1)])
def test_dense_blocks_visit_each_live_place_once(capacity, blocks):
    def body(chunk, visits):
        return chunk.write(visits, chunk.read(visits) + 1)

    @jax.jit
    def fold(count):
        with use_layout("dense"):
            return fold_chunks(body, jnp.zeros(capacity), count, capacity, (8, 4), blocks)

    for count in range(capacity + 1):
        assert_array_equal(fold(count), np.arange(capacity) < count)
