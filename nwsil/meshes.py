"""Public functions on a mesh of explicit axes, which is what `jax.make_mesh` makes.

There every gather and scatter must say how its result is sharded. So a function runs with those
axes automatic, where XLA decides, and only its results get a sharding of their own.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax
from jax.sharding import AbstractMesh, PartitionSpec

from nwsil.arrays import PyTree

_Function = TypeVar("_Function", bound=Callable)


def on_any_mesh(function: _Function) -> _Function:
    """A result is sharded as an argument of its shape is, or else by the rows of one as long."""

    @functools.wraps(function, updated=())
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        leaves, tree = jax.tree.flatten((arguments, keywords))
        with explicit_mesh(leaves) as mesh:
            if mesh is None:
                return function(*arguments, **keywords)
            arrays = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}

            def of_arrays(arrays: dict[int, jax.Array]) -> Any:
                own, named = jax.tree.unflatten(tree, (arrays.get(n, x) for n, x in enumerate(leaves)))
                return function(*own, **named)

            inside = jax.sharding.auto_axes(of_arrays, axes=mesh.explicit_axes)
            shapes = jax.eval_shape(lambda x: inside(x, out_sharding=PartitionSpec()), arrays)
            given = list(map(jax.typeof, arrays.values()))
            specs = jax.tree.map(lambda result: _spec_like(result.shape, given), shapes)
            return inside(arrays, out_sharding=specs)

    return cast(_Function, wrapped)


@contextlib.contextmanager
def explicit_mesh(tree: PyTree) -> Iterator[AbstractMesh | None]:
    """The mesh with explicit axes that is set, or else that of an array, which it then sets."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.empty:
        yield mesh if mesh.explicit_axes else None
        return
    arrays = list(filter(is_on_explicit_axes, jax.tree.leaves(tree)))
    if not arrays:
        yield None
        return
    mesh = jax.typeof(arrays[0]).sharding.mesh
    placed: list[Any] = [array for array in arrays if not isinstance(array, jax.core.Tracer)]
    setting: Any = jax.sharding.use_abstract_mesh(mesh)
    if placed and not is_compiling():  # Operations that run one by one need the devices too.
        with jax.core.eval_context():  # JAX would refuse under `grad`, which compiles nothing.
            setting = jax.set_mesh(placed[0].sharding.mesh)
    with setting:
        yield mesh


def automatic(mesh: AbstractMesh) -> contextlib.AbstractContextManager:
    """Sets `mesh` with automatic axes in place of its explicit ones."""
    kinds = dict.fromkeys(mesh.explicit_axes, jax.sharding.AxisType.Auto)
    return jax.sharding.use_abstract_mesh(mesh.update_axis_types(kinds))


def is_on_explicit_axes(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and bool(jax.typeof(leaf).sharding.mesh.explicit_axes)


def is_compiling() -> bool:
    """Whether operations are being traced, as under `jit`, and not run one by one."""
    return isinstance(jax.lax.add(0, 0), jax.core.Tracer)


def _spec_like(shape: tuple[int, ...], given: list[Any]) -> PartitionSpec:
    sharded = [x for x in given if any(x.sharding.spec)]
    for argument in sharded:
        if argument.shape == shape:
            return argument.sharding.spec
    for argument in sharded:
        if argument.shape[:1] == shape[:1]:
            return PartitionSpec(argument.sharding.spec[0])
    return PartitionSpec()
