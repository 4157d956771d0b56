"""The training domain's optimisers. Each takes a rate, a step count and then groups of tensors."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from onnx_jax.ops.registry import op

_DOMAIN = "ai.onnx.preview.training"


def _updated(
    update: Callable[..., tuple[Array, ...]], rate: Array, tensors: tuple[Array, ...], groups: int
) -> tuple[Array, ...]:
    """The inputs are all weights, then all gradients, and so on. The outputs are ordered alike."""
    count, extra = divmod(len(tensors), groups)
    if extra:
        raise ValueError(f"it takes {groups} tensors for each weight, but has {len(tensors)}")
    rows = [update(rate.astype(tensors[at].dtype), *tensors[at::count]) for at in range(count)]
    return tuple(x for column in zip(*rows) for x in column)


@op("Adagrad", domain=_DOMAIN)
def adagrad(
    rate: Array,
    step: Array,
    *tensors: Array,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Array, ...]:
    def update(rate: Array, x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient**2
        decayed = rate / (1 + step.astype(x.dtype) * decay_factor)
        return x - decayed * gradient / (jnp.sqrt(squares) + epsilon), squares

    return _updated(update, rate, tensors, 3)


@op("Adam", domain=_DOMAIN)
def adam(
    rate: Array,
    step: Array,
    *tensors: Array,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Array, ...]:
    def update(
        rate: Array, x: Array, gradient: Array, mean: Array, squares: Array
    ) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient**2
        steps = jnp.maximum(step, 1).astype(x.dtype)
        unbiased = jnp.where(step > 0, jnp.sqrt(1 - beta**steps) / (1 - alpha**steps), 1)
        moved = x - rate * unbiased * mean / (jnp.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _updated(update, rate, tensors, 4)


@op("Momentum", domain=_DOMAIN)
def momentum(
    rate: Array,
    step: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    if mode not in ("standard", "nesterov"):
        raise ValueError(f"mode is {mode!r}; it must be 'standard' or 'nesterov'")

    def update(rate: Array, x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + jnp.where(step > 0, beta * gradient, gradient)
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate * direction, velocity

    return _updated(update, rate, tensors, 3)
