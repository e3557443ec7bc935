"""Decoding with a caller's `step` outside `jit`, and on a mesh of explicit axes.

A step closes over its model's weights, which change between two calls while the function may stay
the same. So `jit` cannot remember a decoder by its step. Instead the step is traced at each call,
which is quick. The arrays that it closes over become arguments, and the decoder is compiled only
for a step whose operations are new.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun
from jax.sharding import AbstractMesh

from nwsil.arrays import PyTree
from nwsil.meshes import automatic, explicit_mesh, is_on_explicit_axes, on_any_mesh
from nwsil.sampling.policy import Step


@dataclasses.dataclass(frozen=True)
class _Program:
    """Two are equal if they do the same to their arguments and constants."""

    identity: Hashable
    results: Any  # Their tree.
    explicit_axes: tuple
    jaxpr: Jaxpr = dataclasses.field(compare=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TracedStep:
    """A `Step` for one number of rows."""

    constants: list
    program: _Program = dataclasses.field(metadata={"static": True})

    def __call__(self, state: PyTree, tokens: Array) -> tuple[PyTree, Array]:
        jaxpr, count = self.program.jaxpr, len(self.constants)

        def evaluate(*leaves: Array) -> list:
            return jaxpr_as_fun(ClosedJaxpr(jaxpr, leaves[:count]))(*leaves[count:])

        if self.program.explicit_axes:  # The step runs on the axes that it was written for.
            inputs: list[Any] = [*jaxpr.constvars, *jaxpr.invars]
            specs = tuple(x.aval.sharding.spec for x in inputs)
            axes = self.program.explicit_axes
            evaluate = jax.sharding.explicit_axes(evaluate, axes=axes, in_sharding=specs)
        leaves = evaluate(*self.constants, *jax.tree.leaves((state, tokens)))
        return self.program.results.unflatten(leaves)


def run_traced(
    decoder: Callable[..., PyTree], step: Step, shapes: tuple, arguments: tuple, settings: tuple
) -> PyTree:
    """`decoder(step, *arguments, **dict(settings))`, where `step` takes `shapes`."""
    with explicit_mesh(arguments) as mesh:
        traced = None if mesh is None else _on_automatic_axes(step, shapes, mesh)
        traced = traced or _trace(step, shapes, mesh)
    with explicit_mesh((arguments, traced)):
        return _compiled(decoder, settings)(traced, *arguments)


def _trace(step: Step, shapes: tuple, mesh: AbstractMesh | None) -> TracedStep:
    # A new function each time, or JAX would answer from its own cache.
    closed, results = jax.make_jaxpr(lambda *x: step(*x), return_shape=True)(*shapes)
    identity = str(closed.jaxpr), tuple(map(id, _inner_constants(closed.jaxpr)))
    with explicit_mesh(closed.consts) as of_constants:
        mesh = of_constants if mesh is None else mesh
    axes = () if mesh is None else mesh.explicit_axes
    program = _Program(identity, jax.tree.structure(results), axes, closed.jaxpr)
    return TracedStep(list(closed.consts), program)


def _on_automatic_axes(step: Step, shapes: tuple, mesh: AbstractMesh) -> TracedStep | None:
    """None for a step that is written for explicit axes, or whose weights are on them."""
    unsharded = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), shapes)
    try:
        with automatic(mesh):
            traced = _trace(step, unsharded, None)
    except (ValueError, TypeError):  # Any other fault of the step's shows in the next trace.
        return None
    return None if any(map(is_on_explicit_axes, traced.constants)) else traced


@functools.lru_cache(maxsize=256)
def _compiled(decoder: Callable[..., PyTree], settings: tuple) -> Callable[..., PyTree]:
    return on_any_mesh(jax.jit(functools.partial(decoder, **dict(settings))))


def _inner_constants(jaxpr: Jaxpr) -> Iterator[Any]:
    """Those of jitted functions inside it, which its text does not show."""
    for equation in jaxpr.eqns:
        for inner in jax.tree.leaves(list(equation.params.values())):
            if isinstance(inner, ClosedJaxpr):
                yield from inner.consts
                yield from _inner_constants(inner.jaxpr)
            elif isinstance(inner, Jaxpr):
                yield from _inner_constants(inner)
