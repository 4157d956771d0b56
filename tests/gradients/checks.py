"""Compares a model's derivatives with central differences, along one random direction."""

import jax
import jax.numpy as jnp
import numpy as np

STEP = 1e-6


def quickly(function):
    """These programs are small and run once, so compiling is what takes the time."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def dot(a, b):
    return sum((x * y).sum() for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b)))


def draws(tree, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: rng.uniform(-1, 1, np.shape(x)), tree)


def as_scalar(function):
    """A curved function of every float output, so that second derivatives don't vanish."""

    def scalar(inputs):
        leaves = jax.tree.leaves(function(inputs))
        outputs = [y for y in leaves if jnp.issubdtype(y.dtype, jnp.floating)]
        finite = [jnp.where(jnp.isinf(y), 0, y) for y in outputs]  # Masked scores.
        return dot([jnp.arcsinh(y) for y in finite], draws(finite, 1))

    return scalar


def assert_differentiable(function, inputs, *, compiled=True, step=STEP, tolerance=1e-5):
    """Checks `jvp`, `grad` and second order at `inputs`: under `jit` and `vmap` if `compiled`."""
    scalar, direction = as_scalar(function), draws(inputs, 2)

    def derivatives(inputs):
        value, slope = jax.jvp(scalar, (inputs,), (direction,))
        gradient, pull_back = jax.vjp(jax.grad(scalar), inputs)
        return value, slope, gradient, pull_back(direction)[0]

    points = [
        jax.tree.map(lambda x, d, side=side: x + side * step * d, inputs, direction)
        for side in (-1, 0, 1)
    ]
    with jax.enable_x64(True):
        if compiled:
            batch = quickly(jax.vmap(derivatives))(jax.tree.map(lambda *x: np.stack(x), *points))
            rows = [jax.tree.map(lambda x, at=at: np.asarray(x)[at], batch) for at in range(3)]
        else:
            rows = [jax.device_get(derivatives(point)) for point in points]
        unmapped = quickly(scalar)(inputs) if compiled else rows[1][0]
    before, (value, slope, gradient, curvature), after = rows

    def assert_close(actual, expected, what):
        actual, expected = (
            np.concatenate(list(map(np.ravel, jax.tree.leaves(x)))) for x in (actual, expected)
        )
        assert np.isfinite(actual).all(), f"{what} is not finite"
        bound = tolerance * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(actual, expected, 0, bound, err_msg=what)

    differences = jax.tree.map(lambda a, b: (b - a) / (2 * step), before, after)
    assert_close(value, unmapped, "vmap")
    assert_close(slope, differences[0], "jvp")
    assert_close(dot(gradient, direction), differences[0], "grad")
    assert_close(curvature, differences[2], "second order")
