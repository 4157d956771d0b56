"""The activations that a recurrent layer can name."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from onnx_jax.ops.choices import check_choice

# Each function, and the defaults of the parameters that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Array], dict[str, float]]] = {
    "relu": (jax.nn.relu, {}),
    "tanh": (jnp.tanh, {}),
    "sigmoid": (jax.nn.sigmoid, {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": (lambda x, alpha: jax.nn.leaky_relu(x, alpha), {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: jnp.where(x >= alpha, x, 0), {"alpha": 1.0}),
    "scaledtanh": (lambda x, alpha, beta: alpha * jnp.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "hardsigmoid": (
        lambda x, alpha, beta: jnp.clip(alpha * x + beta, 0, 1),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "elu": (jax.nn.elu, {"alpha": 1.0}),
    "softsign": (jax.nn.soft_sign, {}),
    "softplus": (jax.nn.softplus, {}),
}


def gate_activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Callable[[Array], Array]]:
    """The named functions. Only one that has an alpha or a beta uses up the next in its list."""
    unused = {"alpha": iter(alphas), "beta": iter(betas)}
    functions: list[Callable[[Array], Array]] = []
    for name in map(str.lower, names):
        check_choice("an activation", name, ACTIVATIONS)
        function, defaults = ACTIVATIONS[name]
        parameters = {key: next(unused[key], default) for key, default in defaults.items()}
        functions.append(partial(function, **parameters))
    return functions
