"""Running on a caller's mesh, whose axes may be explicit or manual.

On explicit axes, which `jax.make_mesh` makes, every gather and scatter must say how its result is
sharded. So a function runs with those axes automatic, where XLA decides, and only its results get a
sharding of their own.

On the manual axes of `shard_map`, a value's type says over which of them it varies, and a loop must
keep its carry's type. A carry that starts as zeros does not vary, and after one turn it does. So
the loops here mark it so from the start. Anywhere else they are JAX's own.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax
from jax import Array
from jax.sharding import AbstractMesh, PartitionSpec

from nwsil.arrays import PyTree

_Function = TypeVar("_Function", bound=Callable)
_Axes = frozenset[str]


def on_any_mesh(function: _Function) -> _Function:
    """A result is sharded as an argument of its shape is, or else by the rows of one as long."""

    @functools.wraps(function, updated=())
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        leaves, tree = jax.tree.flatten((arguments, keywords))
        with explicit_mesh(leaves) as mesh:
            if mesh is None:
                return function(*arguments, **keywords)
            arrays = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, Array)}

            def of_arrays(arrays: dict[int, Array]) -> Any:
                own, named = jax.tree.unflatten(
                    tree, (arrays.get(n, x) for n, x in enumerate(leaves))
                )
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
    return isinstance(leaf, Array) and bool(jax.typeof(leaf).sharding.mesh.explicit_axes)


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


def while_loop(
    goes_on: Callable[[PyTree], Array], body: Callable[[PyTree], PyTree], carry: PyTree
) -> PyTree:
    if not _is_checked():
        return jax.lax.while_loop(goes_on, body, carry)
    carry = _settled(lambda carry: (body(carry), goes_on(carry)), carry)
    return jax.lax.while_loop(goes_on, lambda old: _like(body(old), old), carry)


def fori_loop(first: Any, end: Any, body: Callable[[Any, PyTree], PyTree], carry: PyTree) -> Any:
    if not _is_checked():
        return jax.lax.fori_loop(first, end, body, carry)
    first, end = (_varying(x, _axes(first) | _axes(end)) for x in (first, end))
    carry = _settled(lambda carry: (body(first, carry), end), carry)
    return jax.lax.fori_loop(first, end, lambda turn, old: _like(body(turn, old), old), carry)


def scan(body: Callable[[PyTree, PyTree], tuple], carry: PyTree, xs: PyTree) -> tuple:
    if not _is_checked():
        return jax.lax.scan(body, carry, xs)
    first = jax.tree.map(lambda leaf: leaf[0], xs)
    carry = _settled(lambda carry: (body(carry, first)[0], 0), carry)

    def typed(old: PyTree, x: PyTree) -> tuple:
        new, y = body(old, x)
        return _like(new, old), y

    return jax.lax.scan(typed, carry, xs)


def cond(flag: Array, if_true: Callable[[], PyTree], if_false: Callable[[], PyTree]) -> PyTree:
    if not _is_checked():
        return jax.lax.cond(flag, if_true, if_false)
    both = _traced_axes(if_true), _traced_axes(if_false)
    axes = jax.tree.map(lambda x, y: x | y | _axes(flag), *both)
    return jax.lax.cond(
        flag,
        lambda: jax.tree.map(_varying, if_true(), axes),
        lambda: jax.tree.map(_varying, if_false(), axes),
    )


def varies(*arrays: Array) -> bool:
    """Whether a loop that is not one of these could fail on the types of its carry."""
    return any(map(_axes, arrays))


def _is_checked() -> bool:
    manual = jax.sharding.get_abstract_mesh().manual_axes
    return bool(manual) and bool(_traced_axes(lambda: jax.lax.axis_index(manual[0])))


def _settled(turn: Callable[[PyTree], tuple[PyTree, Any]], carry: PyTree) -> PyTree:
    """`turn` gives the next carry, and a value that decides how many turns there are."""
    while True:
        found, deciding = _traced_axes(turn, carry)
        wanted = jax.tree.map(deciding.union, jax.tree.map(_axes, carry), found)
        if jax.tree.leaves(wanted) == list(map(_axes, jax.tree.leaves(carry))):
            return carry
        carry = jax.tree.map(_varying, carry, wanted)


def _traced_axes(function: Callable, *arguments: PyTree) -> PyTree:
    found = []
    jax.eval_shape(lambda *own: found.append(jax.tree.map(_axes, function(*own))), *arguments)
    return found[0]


def _axes(value: Any) -> _Axes:
    return jax.typeof(value).manual_axis_type.varying


def _varying(value: Any, axes: _Axes) -> Any:
    missing = tuple(sorted(axes - _axes(value)))
    return jax.lax.pcast(value, missing, to="varying") if missing else value


def _like(new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: _varying(x, _axes(y)), new, old)
