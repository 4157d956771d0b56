"""The operators of ai.onnx.ml one by one, in the variants that converters seldom write."""

import operator

import jax
import numpy as np
import pytest
from onnx import TensorProto, helper

import onnx_jax
from tests.helpers import assert_matches_onnx_runtime, assert_same, node_model, normal

ML = "ai.onnx.ml"
X = normal(4, 3)
WORDS = np.array([["b", "?"], ["a", "b"]], object)
NUMBERS = np.int64([[5, 2**40], [0, 1]])
WEIGHTS = normal(6).tolist()


@pytest.mark.parametrize(
    ("name", "opset", "inputs", "settings"),
    [
        ("ArrayFeatureExtractor", 1, [X[0], np.int64([[2], [0]])], {}),
        ("ArrayFeatureExtractor", 1, [WORDS, np.int64([1])], {}),
        ("CategoryMapper", 1, [WORDS], {"cats_strings": ["a", "b"], "cats_int64s": [9, 4]}),
        ("CategoryMapper", 1, [NUMBERS], {"cats_strings": ["a", "b"], "cats_int64s": [5, 0]}),
        ("FeatureVectorizer", 1, [X, X * 2], {"inputdimensions": [2, 5]}),
        ("Imputer", 1, [NUMBERS], {"imputed_value_int64s": [7, 8], "replaced_value_int64": 1}),
        ("LabelEncoder", 1, [NUMBERS], {"classes_strings": ["a", "b"], "default_string": "-"}),
        ("LabelEncoder", 2, [NUMBERS], {"keys_int64s": [2**40, 1], "values_floats": [0.5, 2.0]}),
        ("LabelEncoder", 2, [WORDS], {"keys_strings": ["b"], "values_strings": ["c"]}),
        (
            "LabelEncoder",
            4,
            [np.float32([np.nan, 1, -0.0, 9])],
            {"keys_floats": [0.0, np.nan, 1.0], "values_int64s": [1, 2, 3]},
        ),
        ("Normalizer", 1, [X], {"norm": "MAX"}),
        ("Normalizer", 1, [np.int32([[0, 0], [3, -4]])], {"norm": "L1"}),
        ("OneHotEncoder", 1, [np.float32([1.7, 3, 4])], {"cats_int64s": [4, 1]}),
        ("Scaler", 1, [NUMBERS], {"offset": [1.0], "scale": [0.5]}),
        (
            "LinearRegressor",
            1,
            [X[0]],
            {"coefficients": WEIGHTS, "targets": 2, "post_transform": "SOFTMAX"},
        ),
        (
            "LinearClassifier",
            1,
            [X],
            {
                "coefficients": WEIGHTS[:3],
                "intercepts": [0.1],
                "classlabels_ints": [4, 6],
                "outputs": 2,
            },
        ),
        (
            "SVMClassifier",
            1,
            [X],
            {
                "coefficients": WEIGHTS,
                "rho": [0.1],
                "kernel_params": [0.0] * 3,
                "classlabels_ints": [4, 6],
                "outputs": 2,
            },
        ),
        (
            "SVMRegressor",
            1,
            [X],
            {"coefficients": WEIGHTS[:3], "rho": [0.1], "kernel_params": [0.0] * 3},
        ),
    ],
)
def test_matches_onnx_runtime(name, opset, inputs, settings):
    assert_matches_onnx_runtime(*node_model(name, inputs, opset=opset, domain=ML, **settings))


SPARSE = {"map_form": "SPARSE", "max_map": 3}


@pytest.mark.parametrize(
    ("name", "given", "attributes", "expected"),
    [
        ("CastMap", {3: 1.5, 1: -2.7}, {"cast_to": "TO_INT64"}, np.int64([[-2, 1]])),
        ("CastMap", {2: "1.5", 0: "2"}, SPARSE, np.float32([[2, 0, 1.5]])),
        ("CastMap", {1: 0.25}, {"cast_to": "TO_STRING"}, np.array([["0.250000"]], object)),
        ("DictVectorizer", {3: "c"}, {"int64_vocabulary": [3, 2]}, np.array([["c", ""]], object)),
        ("DictVectorizer", {2: 4, 9: 0.5}, {"int64_vocabulary": [3, 2]}, np.float32([[0, 4]])),
    ],
)
def test_maps(name, given, attributes, expected):
    model, _ = node_model(name, [X], opset=1, domain=ML, **attributes)
    has_text = any(isinstance(value, str) for value in given.values())
    values = helper.make_tensor_type_proto(
        TensorProto.STRING if has_text else TensorProto.FLOAT, []
    )
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(TensorProto.INT64, values))
    with jax.enable_x64(True):
        assert_same(onnx_jax.load(model)(given), expected)


def test_an_unknown_category_is_an_error_with_zeros_off():
    with pytest.raises(onnx_jax.InputError, match="must be a category; got 5"):
        onnx_jax.op("OneHotEncoder", domain=ML)(np.int64([1, 5]), cats_int64s=[1], zeros=0)


TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
POINTS = np.array([-np.inf, -1, -0.0, 0, 0.5, 1, 2, np.inf, np.nan])


def random_trees(dtype, *, tests, single_target, trees=4):
    """TreeEnsemble's tables for trees with every kind of test, and each MEMBER node's set."""
    rng = np.random.default_rng(tests)
    branches = np.zeros((trees * tests, 2, 2), int)  # Of each side: where to, and if to a leaf.
    leaf_trees = []
    for tree in range(trees):
        open_sides = []
        for node in range(tree * tests, (tree + 1) * tests):
            if open_sides:
                branches[open_sides.pop(rng.integers(len(open_sides)))] = node, 0
            open_sides += [(node, 0), (node, 1)]
        for side in open_sides:
            branches[side] = len(leaf_trees), 1
            leaf_trees.append(tree)
    modes = rng.integers(7, size=len(branches), dtype=np.uint8)
    sets = {node: rng.choice(POINTS[:-1], 3) for node in np.flatnonzero(modes == 6)}
    return sets, {
        "tree_roots": np.arange(trees) * tests,
        "nodes_modes": modes,
        "nodes_featureids": rng.integers(3, size=len(modes)),
        "nodes_splits": rng.choice(POINTS, len(modes)).astype(dtype),
        "nodes_missing_value_tracks_true": rng.integers(2, size=len(modes)),
        "nodes_truenodeids": branches[:, 0, 0],
        "nodes_trueleafs": branches[:, 0, 1],
        "nodes_falsenodeids": branches[:, 1, 0],
        "nodes_falseleafs": branches[:, 1, 1],
        "membership_values": np.array([[*each, np.nan] for each in sets.values()], dtype).ravel(),
        "leaf_targetids": np.array(leaf_trees) % 2
        if single_target
        else rng.integers(3, size=len(leaf_trees)),
        "leaf_weights": normal(len(leaf_trees), dtype=dtype),
    }


def walk(sets, tables, row, reduce):
    """The specification, one node at a time."""
    votes = [[], [], []]
    for node in tables["tree_roots"]:
        is_leaf = False
        while not is_leaf:
            value = row[tables["nodes_featureids"][node]]
            if np.isnan(value):
                passes = tables["nodes_missing_value_tracks_true"][node]
            elif node in sets:
                passes = value in sets[node]
            else:
                passes = TESTS[tables["nodes_modes"][node]](value, tables["nodes_splits"][node])
            side = "nodes_true" if passes else "nodes_false"
            node, is_leaf = tables[f"{side}nodeids"][node], tables[f"{side}leafs"][node]
        votes[tables["leaf_targetids"][node]].append(tables["leaf_weights"][node])
    return [reduce(each) if each else 0 for each in votes]


@pytest.mark.parametrize("rows", [20, 300])
@pytest.mark.parametrize(
    ("dtype", "tests", "single_target", "aggregate"),
    [
        ("f4", 2, True, 1),
        ("f4", 30, False, 0),
        ("f4", 130, False, 1),
        ("f8", 30, True, 2),
        ("f2", 9, False, 3),
    ],
)
def test_random_trees_under_jit(dtype, tests, single_target, aggregate, rows):
    sets, tables = random_trees(dtype, tests=tests, single_target=single_target)
    x = np.random.default_rng(0).choice(POINTS, (rows, 3)).astype(dtype)
    reduce = [lambda votes: sum(votes) / 4, sum, min, max][aggregate]
    expected = np.array([walk(sets, tables, row, reduce) for row in x], dtype)
    function = onnx_jax.op("TreeEnsemble", domain=ML)
    actual = jax.jit(lambda x: function(x, n_targets=3, aggregate_function=aggregate, **tables))(x)
    assert_same(actual, expected.astype(actual.dtype))


@pytest.mark.parametrize(("tests", "rows"), [(3, 100_000), (30, 20_000), (130, 600)])
@pytest.mark.parametrize(("single_target", "aggregate"), [(True, 1), (False, 1), (True, 2)])
def test_trees_that_do_not_fill_their_last_step(tests, rows, single_target, aggregate):
    sets, tables = random_trees("f4", trees=7, tests=tests, single_target=single_target)
    distinct = np.random.default_rng(0).choice(POINTS, (100, 3)).astype("f4")
    reduce = {1: sum, 2: min}[aggregate]
    expected = np.array([walk(sets, tables, row, reduce) for row in distinct], "f4")
    x, expected = (np.tile(each, (rows // 100, 1)) for each in (distinct, expected))
    function = onnx_jax.op("TreeEnsemble", domain=ML)
    assert_same(function(x, n_targets=3, aggregate_function=aggregate, **tables), expected)


@pytest.mark.parametrize("depth", [6, 7, 128])
def test_a_forest_finds_its_leaves_once_for_all_targets(depth):
    """The loop that descends must outlive compiling, or XLA fuses the selects into the gather."""
    leaves = [*range(1, 2 * depth, 2), 2 * depth]
    votes = {"treeids": [7, 7], "ids": [0, 1], "weights": [1.0, 2.0]}
    votes = {f"target_{name}": pair * len(leaves) for name, pair in votes.items()}
    proto = chain(depth, n_targets=2, target_nodeids=np.repeat(leaves, 2), **votes)
    x = normal(99, 1)
    compiled = jax.jit(onnx_jax.load(proto)).lower(x).compile()
    assert " while(" in compiled.as_text()
    assert_same(compiled(x), np.tile(np.float32([1, 2]), (99, 1)))


def chain(depth, **changes):
    """A regressor that counts the whole numbers below its input, with one test for each."""
    ids = np.arange(2 * depth + 1)
    attributes = {
        "nodes_treeids": ids * 0 + 7,
        "nodes_nodeids": ids,
        "nodes_featureids": ids * 0,
        "nodes_values": ids / 2,
        "nodes_modes": ["BRANCH_LEQ", "LEAF"] * depth + ["LEAF"],
        "nodes_truenodeids": ids + 1,
        "nodes_falsenodeids": ids + 2,
        "target_treeids": [7] * (depth + 1),
        "target_nodeids": [*range(1, 2 * depth, 2), 2 * depth],
        "target_ids": [0] * (depth + 1),
        "target_weights": np.arange(depth + 1.0),
        "n_targets": 1,
    } | changes
    lists = {name: np.asarray(value).tolist() for name, value in attributes.items()}
    model, _ = node_model("TreeEnsembleRegressor", [X[:, :1]], opset=3, domain=ML, **lists)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def test_wide_rows_that_do_not_fill_their_last_block():
    proto = chain(9, nodes_featureids=[4000] * 19)
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4096
    x = 4 * normal(601, 4096)
    assert_same(onnx_jax.load(proto)(x), np.ceil(x[:, 4000, None]).clip(0, 9))


def test_a_tree_of_any_depth_and_any_number_of_rows():
    model, x = onnx_jax.load(chain(2000)), np.linspace(0, 2000, 300, dtype=np.float32)[:, None]
    for rows in (x, x[-2:], x[:0]):
        assert_same(model(rows), np.ceil(rows))
    assert_same(model.export().call(x), np.ceil(x))
    assert_same(jax.grad(lambda x: model(x).sum())(x), np.zeros_like(x))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_falsenodeids": [2, 0, 2, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9] * 5}, "a node that doesn't exist"),
        ({"nodes_nodeids": [0, 1, 2, 3, 3]}, "the same id"),
        ({"nodes_values": [0.0]}, "different lengths"),
        ({"nodes_modes": ["BRANCH"] * 5}, "mode is 'BRANCH'"),
        ({"target_ids": [0, 0, 1]}, "none of the 1 targets"),
        ({"nodes_featureids": [1] * 5}, "tests feature 1"),
    ],
)
def test_broken_tables(changes, message):
    with pytest.raises(onnx_jax.ModelError, match=f"TreeEnsembleRegressor.*{message}"):
        onnx_jax.load(chain(2, **changes))(X[:, :1])
