"""Inside, types are the model's. At the boundary they are JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import onnx_jax
from tests.helpers import assert_same, parse

# Both results are small, but come out wrong if anything on the way has 32 bits.
WIDE = onnx_jax.load(
    parse(
        """g (int64[2] i, double[2] x) => (int64[2] j, double[2] y) {
            large = Mul(i, shift)
            j = Div(large, shift)
            sum = Add(x, offset)
            back = Sub(sum, offset)
            y = Mul(back, back)
        }""",
        shift=np.int64(2**40),
        offset=np.full(2, 1e9 + 0.5),
    )
)
INTEGERS, FLOATS = np.array([3, -5]), np.array([0.25, 1.5])

TRANSFORMS = {
    "direct": lambda i, x: WIDE(i, x),
    "jit": jax.jit(WIDE),
    "closed over": lambda i, x: jax.jit(lambda: WIDE(i, x))(),
    "model as an argument": lambda i, x: jax.jit(lambda model: model(i, x))(WIDE),
    "vmap of floats": lambda i, x: [y[0] for y in jax.vmap(WIDE, (None, 0))(i, x[None])],
    "vmap of integers": lambda i, x: [y[0] for y in jax.vmap(WIDE, (0, None))(i[None], x)],
    "scan": lambda i, x: jax.lax.scan(lambda c, _: (tuple(WIDE(*c)), None), (i, x), length=1)[0],
    "checkpoint": jax.checkpoint(WIDE),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_64_bits_inside(name, array, x64):
    with jax.enable_x64(x64):
        results = TRANSFORMS[name](array(INTEGERS), array(FLOATS))
        assert_same(results, [jnp.asarray(INTEGERS), jnp.asarray(FLOATS**2)])
    assert not jax.config.jax_enable_x64


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("outer", [lambda f: f, jax.jit], ids=["direct", "jit"])
@pytest.mark.parametrize("inner", [lambda f: f, jax.jit], ids=["direct", "jit"])
def test_64_bits_inside_a_gradient(inner, outer, x64):
    """The factors overflow float32, on the way there and on the way back."""
    graph = "g (double[1, 2] x) => (double[1, 2] y) { h = MatMul(x, tiny) y = MatMul(h, huge) }"
    model = onnx_jax.load(parse(graph, tiny=np.eye(2) * 1e-60, huge=np.diag([2e60, 3e60])))
    with jax.enable_x64(x64):
        gradient = outer(jax.grad(inner(lambda x: (model(x) ** 2).sum())))(FLOATS[None])
        assert_same(gradient, jnp.asarray(2 * FLOATS[None] * [4, 9]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.jit(jax.hessian(jax.jit(f))),
        lambda f: jax.jacrev(jax.grad(jax.checkpoint(f))),
        lambda f: lambda x: jax.vmap(jax.grad(jax.jit(f)))(jnp.stack([x, -x])),
    ],
    ids=["forward over reverse", "reverse over reverse", "mapped"],
)
def test_derivatives_in_float64_do_not_depend_on_the_setting(transform):
    """Left to themselves, JAX's rules for these operators fail on float64 while x64 is off."""
    graph = """g (double[2] x) => (double y, int64[1] at) {
        picked = Gather(x, indices)
        scaled = Mul(picked, w)
        shares = Softmax(scaled)
        curved = Erf(shares)
        y = ReduceMax<keepdims = 0>(curved)
        at = ArgMax(x)
    }"""
    model = onnx_jax.load(parse(graph, indices=[1, 1, 0], w=[0.5, 1.0, 2.0]))
    with jax.enable_x64(True):
        expected = np.float32(transform(lambda x: model(x)[0])(FLOATS))
    assert_same(transform(lambda x: model(x)[0])(FLOATS), expected)


def test_numpy_inputs_keep_their_64_bits():
    model = onnx_jax.load(parse("g (int64 a, int64 b) => (int64 y) { y = Sub(a, b) }"))
    assert_same(model(2**40 + 7, np.int64(2**40)), np.int32(7))
    divide = onnx_jax.load(parse("g (int64 a, int64 b) => (int64 y) { y = Div(a, b) }"))
    assert_same(jax.vmap(divide, (0, None))(INTEGERS << 40, 2**40), np.int32(INTEGERS))


def test_integer_output_that_does_not_fit():
    model = onnx_jax.load(parse("g (int64[2] x) => (int64[2] y) { y = Mul(x, x) }"))
    x = np.array([3, 2**20])
    for _ in range(2):
        with pytest.raises(onnx_jax.InputError, match=r"jax\.enable_x64"):
            model(x)
    assert_same(jax.jit(model)(x), np.array([9, -(2**31)], np.int32))
    with jax.enable_x64(True):
        assert_same(model(x), x * x)


@pytest.mark.parametrize("x64", [False, True])
def test_params_have_the_current_types(x64):
    with jax.enable_x64(x64):
        model = onnx_jax.load(parse("g (double[2] x) => (double[2] y) { y = Mul(x, w) }", w=FLOATS))
        assert_same(model.params["w"], jnp.asarray(FLOATS))
