"""Exact transport by POT, in float64, for other tests to compare with."""

import os

import numpy as np

# POT would otherwise import every array library that is installed, and start their devices.
for _backend in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):
    os.environ.setdefault(f"POT_BACKEND_DISABLE_{_backend}", "1")

import ot  # noqa: E402


def normalised(mass):
    mass = np.asarray(mass, np.float64)
    return mass / mass.sum()


def exact_cost(cost, a, b):
    return float(ot.emd2(normalised(a), normalised(b), np.array(cost, np.float64, order="C")))


def exact_plan(cost, a, b):
    return ot.emd(normalised(a), normalised(b), np.array(cost, np.float64, order="C"))


def entropic_plan(cost, a, b, epsilon):
    cost = np.asarray(cost, np.float64)
    return ot.sinkhorn(normalised(a), normalised(b), cost, epsilon, numItermax=100_000)


def unit(vectors):
    vectors = np.asarray(vectors, np.float64)
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)


def exact_reward(x, y, x_mass=None, y_mass=None):
    """The Wasserstein reward of two unpadded `[length, dim]` sentences."""
    if len(x) == 0 or len(y) == 0:
        return 0.0
    a = np.ones(len(x)) if x_mass is None else x_mass
    b = np.ones(len(y)) if y_mass is None else y_mass
    return 1 - exact_cost(1 - unit(x) @ unit(y).T, a, b)


def exact_word_reward(vectors, mass, x, y):
    """The same for lists of ids. A word always matches itself, with or without a vector."""
    if len(x) == 0 or len(y) == 0:
        return 0.0
    x, y = np.asarray(x), np.asarray(y)
    cosine = np.where(x[:, None] == y, 1, unit(vectors[x]) @ unit(vectors[y]).T)
    a, b = (mass[ids] if mass[ids].any() else np.ones(len(ids)) for ids in (x, y))
    return 1 - exact_cost(1 - cosine, a, b)


def exact_nested(similarity):
    """Each row's reward `K sum_j T_ij r_ij`, from the `[K, other]` rewards of the pairs."""
    count, other = similarity.shape
    return count * (exact_plan(1 - similarity, np.ones(count), np.ones(other)) * similarity).sum(1)
