"""The cells of RNN, GRU and LSTM."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from onnx_jax.kernels.products import matmul, matmul_transposed, suits_transposed
from onnx_jax.ops.recurrent_layer import Cell, Layer, Product, State
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import widened

LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh")


@op("RNN")
def rnn(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    layer = Layer(["Tanh"], **attributes)
    size = layer.size(x, w, r, gates=1)
    biases = layer.vectors("B", b, 2, size).sum(1)

    def cell(at: int) -> Cell:
        (f,), project, recur = layer.activations[at], _times(w[at]), _times(r[at])
        return Cell(
            project, biases[at], lambda projected, h: (f(layer.clipped(projected + recur(h))),)
        )

    return layer.run([*map(cell, range(layer.count))], size, x, sequence_lens, initial_h)


@op("GRU")
def gru(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    layer = Layer(["Sigmoid", "Tanh"], **attributes)
    size = layer.size(x, w, r, gates=3)
    biases = layer.vectors("B", b, 2, 3 * size)

    def cell(at: int) -> Cell:
        (f, g), (input_bias, hidden_bias) = layer.activations[at], biases[at]
        early = 3 * size if linear_before_reset else 2 * size  # Rows that needn't wait for reset.
        project, recur, recur_late = _times(w[at]), _times(r[at, :early]), _times(r[at, early:])

        def step(projected: Array, h: Array) -> State:
            recurred = recur(h) + hidden_bias[:early]
            gates = f(layer.clipped(projected[:, : 2 * size] + recurred[:, : 2 * size]))
            update, reset = jnp.split(gates, 2, -1)
            if linear_before_reset:
                recalled = reset * recurred[:, 2 * size :]
            else:
                recalled = recur_late(reset * h) + hidden_bias[early:]
            candidate = g(layer.clipped(projected[:, 2 * size :] + recalled))
            return ((1 - update) * candidate + update * h,)

        return Cell(project, input_bias, step)

    return layer.run([*map(cell, range(layer.count))], size, x, sequence_lens, initial_h)


@op("LSTM")
def lstm(
    x: Array, w: Array, r: Array, *others: Array | None, input_forget: int = 0, **attributes: Any
) -> tuple[Array, ...]:
    layer = Layer(LSTM_ACTIVATIONS, **attributes)
    size = layer.size(x, w, r, gates=4)
    products = [(_times(w[at]), _times(r[at])) for at in range(layer.count)]
    return lstm_with_products(layer, size, products, x, *others, input_forget=input_forget)


def lstm_with_products(
    layer: Layer,
    size: int,
    products: Sequence[tuple[Product, Product]],
    x: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    *,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    """An LSTM whose products with W and with R are given as functions, a pair a direction."""
    biases = layer.vectors("B", b, 2, 4 * size).sum(1)
    peepholes = layer.vectors("P", p, 3, size)

    def cell(at: int) -> Cell:
        (f, g, squash), (project, recur) = layer.activations[at], products[at]

        def step(projected: Array, h: Array, c: Array) -> State:
            sums = jnp.split(projected + recur(h), 4, -1)

            def gate(index: int, c: Array) -> Array:
                total = sums[index] if p is None else sums[index] + peepholes[at, index] * c
                return f(layer.clipped(total))

            admit = gate(0, c)
            keep = 1 - admit if input_forget else gate(2, c)
            c = keep * c + admit * g(layer.clipped(sums[3]))
            return gate(1, c) * squash(c), c

        return Cell(project, biases[at], step)

    cells = [*map(cell, range(layer.count))]
    return layer.run(cells, size, x, sequence_lens, initial_h, initial_c)


def _times(weight: Array) -> Product:
    rows = widened(weight)
    columns = rows.T

    def product(x: Array) -> Array:
        # Every step finds the weights in the cache, and then a tiny batch is faster by columns.
        if x.shape[-2] not in (2, 3, 4) and suits_transposed(x, columns):
            return matmul_transposed(x, rows)
        return matmul(x, columns)

    return product
