"""Every operator with a float input through jvp, grad, second order and vmap, in float64.

The standard's cases come from its node suite. One of each of a few operators runs by default.
"""

import copy

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax import calls
from onnx_jax.ops.registry import REGISTRY
from tests.gradients.checks import assert_differentiable, widen
from tests.gradients.other_cases import EXCEPTIONS, OTHER_CASES
from tests.standard.abilities import NO_GRADIENT, has_gradient
from tests.standard.cases import CASES, by_operator, first_data_set, with_initializers
from tests.standard.known_inputs import must_be_known

SAMPLE = ["Attention", "Conv", "GridSample", "LayerNormalization", "LSTM", "MaxPool", "Resize"]
IN_STAGES = {"Compress", "Unique"}
IN_FLOAT32 = {"DequantizeLinear", "GatherBlockQuantized", "MatMulNBits", "QAttention"} | {
    name for domain, name in REGISTRY if domain == "ai.onnx.ml"
}
"""These have no float64 form, and compute in float32 whatever they are given."""


def is_float(value):
    leaves = jax.tree.leaves(value)
    return bool(leaves) and all(x.dtype in (np.float32, np.float64) for x in leaves)


def is_usable(name):
    feeds, outputs = first_data_set(CASES[name])
    varying = [x for x in feeds.values() if is_float(x)]
    numbers = jax.tree.leaves([x for x in outputs if is_float(x)])
    has_data = all(any(x.size for x in jax.tree.leaves(side)) for side in (varying, numbers))
    is_narrow = any(x.dtype.name.endswith("float16") for x in jax.tree.leaves(feeds))
    return has_data and not is_narrow and all(np.isfinite(x).all() for x in numbers)


def varied(names):
    """Up to four usable cases, spread over those that differ in their attributes or inputs."""

    def form(name):
        node = CASES[name].model.graph.node[-1]
        attributes = tuple((each.name, each.s) for each in node.attribute)
        return attributes, tuple(map(bool, node.input)), len(node.output)

    forms = list({form(name): name for name in reversed(names) if is_usable(name)}.values())[::-1]
    return forms[:: len(forms) // 4 + 1]


TABLE = {
    operator: usable
    for operator, names in by_operator().items()
    if operator not in NO_GRADIENT and (usable := varied(names))
}


def nudged(tree):
    """Off the kinks and ties on which the suite's round numbers lie, but inside most domains."""
    rng = np.random.default_rng(0)

    def nudge(x):
        shift = rng.uniform(0.002, 0.02, x.shape)
        return np.where(x == 0, shift, x * (1 - shift))

    return jax.tree.map(nudge, tree)


@pytest.fixture(autouse=True)
def float64_for_all(monkeypatch):
    """Some schemas stop at float32, in which differences would be too coarse."""
    monkeypatch.setattr(calls, "_check_types", lambda node, specs: None)


def of_its_floats(proto, feeds):
    """The model as a function of its float inputs, and those inputs."""
    known = must_be_known(proto, feeds)
    model = onnx_jax.load(with_initializers(proto, known))
    floats = {n: x for n, x in feeds.items() if is_float(x) and n not in known}
    others = {n: x for n, x in feeds.items() if n not in floats and n not in known}
    return lambda floats: model(floats | others, rng=jax.random.key(0)), floats


def check(operator, proto, feeds):
    function, floats = of_its_floats(proto, feeds)
    assert_differentiable(
        function,
        nudged(floats),
        compiled=operator not in IN_STAGES,
        **({"step": 1e-3, "tolerance": 2e-3} if operator in IN_FLOAT32 else {}),
    )


@pytest.mark.parametrize(
    ("operator", "name"),
    [
        pytest.param(operator, name, id=name, marks=[] if sampled else pytest.mark.large)
        for operator, names in TABLE.items()
        for name in names
        for sampled in [operator in SAMPLE and name == names[0]]
    ],
)
def test_case_of_the_node_suite(operator, name):
    proto = copy.deepcopy(CASES[name].model)
    widen(proto)
    check(operator, proto, first_data_set(CASES[name])[0])


@pytest.mark.large
@pytest.mark.parametrize(("key", "case"), OTHER_CASES, ids=[key[1] for key, _ in OTHER_CASES])
def test_other_case(key, case):
    check(key[1], *case)


@pytest.mark.large
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", [TABLE[operator][-1] for operator in sorted(TABLE.keys() - IN_STAGES)]
)
def test_gradient_lowers_while_x64_is_off(name):
    """Around a `jit`, JAX's rules run with x64 off, and meet the program's int64 indices."""
    function, floats = of_its_floats(CASES[name].model, first_data_set(CASES[name])[0])
    total = jax.jit(lambda x: sum(y.sum() for y in jax.tree.leaves(function(x)) if is_float(y)))
    batch = jax.tree.map(lambda x: np.stack([x, x]), floats)
    lowered = jax.jit(jax.vmap(jax.grad(total))).lower(batch)
    assert jax.tree.map(np.shape, lowered.out_info) == jax.tree.map(np.shape, batch)


def test_each_operator_with_a_gradient_has_a_case():
    nodes = (node for names in TABLE.values() for node in CASES[names[0]].model.graph.node)
    covered = {(node.domain, node.op_type) for node in nodes} | dict(OTHER_CASES).keys()
    functions = {each.function for key in covered for each in REGISTRY.get(key, {}).values()}
    missing = {
        name
        for (domain, name), entries in REGISTRY.items()
        if has_gradient(domain, name) and functions.isdisjoint(e.function for e in entries.values())
    }
    assert missing == EXCEPTIONS.keys()
