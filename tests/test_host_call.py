import jax
import numpy as np

from nwsil.host_call import on_host


def test_large_arguments_arrive_whole_and_travel_in_small_pieces():
    values = np.arange(3 * 7 * 5000, dtype=np.int32).reshape(3, 7, 5000)

    def masked(values, mask):
        return on_host(lambda x, y: x["values"] * y, jax.typeof(values), {"values": values}, mask)

    mask = values % 3 == 0
    np.testing.assert_array_equal(jax.jit(masked)(values, mask), values * mask)
    call = jax.make_jaxpr(masked)(values, mask).eqns[-1]
    assert call.primitive.name == "pure_callback"
    assert max(x.aval.size * x.aval.dtype.itemsize for x in call.invars) < 100 * 1024
