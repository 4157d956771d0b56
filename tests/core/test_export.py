import subprocess
import sys

import jax
import numpy as np
import pytest

import onnx_jax
from tests.helpers import assert_same, normal, onnx_runtime, parse

ENCODER = parse(
    """g (int64["batch size", seq] ids, float[?, ?] mask) => (float[?, ?, 4] y, int64[?, ?] same) {
        length = Shape<start = 1>(ids)
        positions = Slice(table, zero, length, zero)
        words = Gather(vocabulary, ids)
        sum = Add(words, positions)
        column = Unsqueeze(mask, last)
        masked = Mul(sum, column)
        y = Tanh(masked)
        same = Identity(ids)
    }""",
    table=normal(8, 4),
    vocabulary=normal(2000, 4),
    zero=[0],
    last=[-1],
)


def feeds(batch, length):
    ids = np.arange(batch * length).reshape(batch, length)
    return {"ids": ids, "mask": normal(batch, length)}


def shapes(exported):
    return [tuple(map(str, aval.shape)) for aval in exported.in_avals]


def test_the_files_dimensions_stay_symbolic_and_get_their_bounds():
    exported = onnx_jax.load(ENCODER).export(platforms=["cpu", "cuda", "tpu"])
    assert shapes(exported) == [("batch_size", "seq")] * 2
    for sizes in [(1, 1), (3, 8)]:
        result = exported.call(*feeds(*sizes).values())
        y, same = onnx_runtime(ENCODER, feeds(*sizes))
        assert type(result) is tuple
        assert_same(result, [y, same.astype(np.int32)])
    with pytest.raises(ValueError, match="seq <= 8"):
        exported.call(*feeds(1, 9).values())


def test_forms_of_spec():
    model = onnx_jax.load(ENCODER)
    sizes = jax.export.symbolic_shape("b, n", constraints=["b >= 2"])
    structs = jax.ShapeDtypeStruct(sizes, np.int64), jax.ShapeDtypeStruct(sizes, np.float32)
    exported = model.export(*structs, constraints=["n <= 4"])
    for sizes, broken in [((1, 4), "b >= 2"), ((2, 5), "n <= 4")]:
        with pytest.raises(ValueError, match=broken):
            exported.call(*feeds(*sizes).values())
    assert shapes(model.export(feeds(2, 3))) == [("2", "3")] * 2
    assert shapes(model.export("b, 5", ("b", 5))) == [("b", "5")] * 2
    with jax.enable_x64(True):
        assert model.export(feeds(2, 3)).out_avals[1].dtype == np.int64


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (({"id": "b, n"},), {}, "Did you mean 'ids'"),
        ((3,), {}, "the spec of 'ids' is 3"),
        (("b, (",), {}, "can't be read"),
        ((), {"platforms": ["gpu"]}, "no platform 'gpu'"),
        (("b, n", "b, m"), {}, "incompatible shapes"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(onnx_jax.InputError, match=message):
        onnx_jax.load(ENCODER).export(*arguments, **options)


def on_sizes(nodes, output="float[?] y"):
    """A model that has its two sizes as `n` and `m`, and some small numbers, to compute with."""
    sizes = "n = Shape<end = 1>(x) m = Shape<start = 1>(x)"
    numbers = {"zero": [0], "one": [1], "two": [2], "rest": [-1], "two32": np.int32([2])}
    return parse(f"g (float[n, m] x) => ({output}) {{ {sizes} {nodes} }}", w=normal(1), **numbers)


@pytest.mark.parametrize(
    "nodes",
    [
        "e = Equal(n, one) y = Cast<to = 1>(e)",
        "e = Equal(n, m) y = Cast<to = 1>(e)",
        "e = Greater(n, two) y = Cast<to = 1>(e)",
        "d = Sub(n, one) b = Cast<to = 9>(d) y = Cast<to = 1>(b)",
        """d = Sub(two, m) q = Div(d, two) r = Mod<fmod = 1>(d, two)
        s = Add(q, r) y = Cast<to = 1>(s)""",
        "f = Cast<to = 1>(m) s = Sqrt(f) y = Div(w, s)",
        "k = Min(n, m) l = Max(k, two) y = Expand(w, l)",
        "e = Equal(n, rest) k = Where(e, one, n) y = Expand(w, k)",
        """i = Cast<to = 6>(m) j = Mul(i, two32) k = Cast<to = 7>(j)
        h = Div(k, two) y = Expand(w, h)""",
        """e = Equal(n, one) y = If(e) <
            then_branch = a () => (float[1] p) { p = Neg(w) },
            else_branch = b () => (float[1] q) { q = Exp(w) }>""",
    ],
)
def test_arithmetic_on_sizes_is_right_at_every_size(nodes):
    proto = on_sizes(nodes)
    exported = onnx_jax.load(proto).export()
    for x in (normal(1, 1), normal(3, 5)):
        assert_same([exported.call(x)], onnx_runtime(proto, {"x": x}))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Squeeze(x)",
        """e = Equal(n, one) y = If(e) <
            then_branch = a () => (float[?] p) { p = Squeeze(x, zero) },
            else_branch = b () => (float[?, ?] q) { q = Identity(x) }>""",
    ],
)
def test_a_size_that_would_change_the_rank_is_ruled_out(nodes):
    exported = onnx_jax.load(on_sizes(nodes)).export()
    assert_same(exported.call(normal(2, 3)), normal(2, 3))
    with pytest.raises(ValueError, match="n >= 2"):
        exported.call(normal(1, 3))


def test_what_cannot_be_exported_names_its_node():
    with pytest.raises(onnx_jax.DynamicShapeError, match="NonZero"):
        onnx_jax.load(on_sizes("y = NonZero(x)", "int64[2, ?] y")).export()
    rooted = on_sizes("f = Cast<to = 1>(n) s = Sqrt(f) k = Cast<to = 7>(s) y = Expand(w, k)")
    with pytest.raises(onnx_jax.Error, match=r"'f' \(Cast.*symbolic size"):
        onnx_jax.load(rooted).export()


def test_float64_inside_while_x64_is_off():
    proto = on_sizes("d = Cast<to = 11>(x) e = Erf(d) y = Cast<to = 1>(e)")
    exported = jax.export.deserialize(onnx_jax.load(proto).export().serialize(vjp_order=1))
    x = normal(2, 3)
    slopes = np.float32(2 / np.sqrt(np.pi)) * np.exp(-(x**2))
    assert_same(jax.grad(lambda x: exported.call(x).sum())(x), slopes)


def test_a_random_model_takes_its_key():
    model = onnx_jax.load(on_sizes("y = RandomNormalLike(x)"))
    exported, key = jax.export.deserialize(model.export().serialize()), jax.random.key(1)
    assert_same(exported.call(normal(2, 3), rng=key), model(normal(2, 3), rng=key))


def test_the_artifact_runs_and_differentiates_on_its_own(tmp_path):
    model = onnx_jax.load(ENCODER).with_params({"table": normal(8, 4, seed=1)})
    (tmp_path / "artifact").write_bytes(model.export().serialize(vjp_order=1))
    np.savez(tmp_path / "inputs", **(given := feeds(2, 5)))
    script = """if True:
        import sys, jax, numpy as np
        ids, mask = np.load("inputs.npz").values()
        call = jax.export.deserialize(bytearray(open("artifact", "rb").read())).call
        np.savez("results", call(ids, mask)[0], jax.grad(lambda m: call(ids, m)[0].sum())(mask))
        assert not {"onnx", "onnx_jax"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    gradient = jax.grad(lambda mask: model(given["ids"], mask)["y"].sum())(given["mask"])
    assert_same(list(np.load(tmp_path / "results.npz").values()), [model(given)["y"], gradient])
