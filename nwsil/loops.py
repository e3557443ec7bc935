"""JAX's loops and branches, which also run under `shard_map` with its checks on.

There a value's type says over which axes it varies, and a loop must keep its carry's type. A carry
that starts as zeros does not vary, and after one turn it does. So it is marked so from the start.
Anywhere else these are JAX's own functions.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from nwsil.arrays import PyTree

_Axes = frozenset[str]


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
