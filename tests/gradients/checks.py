"""Compares a model's derivatives with central differences, along one random direction."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx

FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
STEP = 1e-6


def widen(message):
    """Turns each float32 that a part of a model declares, stores or asks for into float64."""
    if isinstance(message, onnx.TensorProto) and message.data_type == FLOAT:
        wide = onnx.numpy_helper.to_array(message).astype(float)
        message.CopyFrom(onnx.numpy_helper.from_array(wide, message.name))
    elif isinstance(message, onnx.TypeProto.Tensor) and message.elem_type == FLOAT:
        message.elem_type = DOUBLE
    elif isinstance(message, onnx.NodeProto):
        schema = onnx.defs.get_schema(message.op_type, domain=message.domain)
        if "stash_type" in schema.attributes and "stash_type" not in str(message):
            message.attribute.append(onnx.helper.make_attribute("stash_type", FLOAT))
        for attribute in message.attribute:
            if attribute.name in ("to", "stash_type", "softmax_precision") and attribute.i == FLOAT:
                attribute.i = DOUBLE
    for field, value in message.ListFields():
        if field.message_type:
            for part in value if field.is_repeated else [value]:
                widen(part)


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
