"""Models from scikit-learn and LightGBM, as their converters write them, against ONNX Runtime."""

import jax
import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import onnx_jax
from tests.helpers import assert_same, normal, onnx_runtime, run

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

X, UNSEEN = normal(400, 5), normal(300, 5, seed=1)
VALUE = np.sin(2 * X).sum(1) + X[:, 0] * X[:, 1]
TWO = np.where(VALUE > 0, 7, 3)
NAMES = np.array(["low", "fair", "good", "high"])[np.digitize(VALUE, [-1, 0, 1])]
FEW = {"n_estimators": 6, "random_state": 0}


def with_gaps(x):
    return np.where(normal(*x.shape, seed=2) > 1, np.nan, x)


def assert_agrees(model, feeds):
    def unzipped(outputs):
        for each in outputs:
            if isinstance(each, list):
                yield np.array([sorted(row) for row in each])
                yield np.array([[row[key] for key in sorted(row)] for row in each])
            else:
                yield each

    actual, expected = run(model, feeds), onnx_runtime(model, feeds)
    assert_same(list(unzipped(actual)), list(unzipped(expected)), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (linear_model.Ridge(), np.stack([VALUE, -VALUE], 1)),
        (linear_model.LogisticRegression(), TWO),
        (make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()), NAMES),
        (make_pipeline(preprocessing.Normalizer(), svm.LinearSVR()), VALUE),
        (svm.LinearSVC(), NAMES),
        (svm.SVC(kernel="poly", coef0=1), TWO),
        (svm.SVC(kernel="sigmoid", gamma=0.05), NAMES),
        (svm.SVC(probability=True, random_state=0), NAMES),
        (svm.SVC(kernel="linear", probability=True, random_state=0), TWO),
        (svm.SVR(), VALUE),
        (svm.OneClassSVM(), None),
        (ensemble.RandomForestClassifier(**FEW), NAMES),
        (ensemble.RandomForestClassifier(max_depth=3, **FEW), TWO),
        (ensemble.ExtraTreesRegressor(**FEW), np.stack([VALUE, X[:, 0]], 1)),
        (ensemble.GradientBoostingRegressor(max_depth=6, **FEW), VALUE),
        (ensemble.GradientBoostingClassifier(**FEW), TWO),
        (ensemble.GradientBoostingClassifier(**FEW), NAMES),
        (ensemble.AdaBoostClassifier(n_estimators=3), NAMES),
        (ensemble.IsolationForest(n_estimators=2, max_samples=16, random_state=0), None),
    ],
    ids=lambda each: type(each).__name__,
)
def test_scikit_learn(estimator, y):
    model = to_onnx(estimator.fit(X, y), X, target_opset={"": 18, "ai.onnx.ml": 3})
    assert_agrees(model, {"X": UNSEEN})


def test_columns_of_text_and_of_numbers_with_gaps():
    numbers = make_pipeline(SimpleImputer(), preprocessing.RobustScaler())
    steps = make_column_transformer(
        (numbers, ["a", "b"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["c"]),
        (preprocessing.OrdinalEncoder(), ["d"]),
        (preprocessing.Binarizer(), ["e"]),
    )
    gaps = with_gaps(X)
    columns = {"a": gaps[:, 0], "b": gaps[:, 1], "c": NAMES, "d": NAMES[::-1], "e": X[:, 2]}
    pipeline = make_pipeline(steps, linear_model.LogisticRegression()).fit(
        pd.DataFrame(columns), TWO
    )
    types = [(n, (StringTensorType if n in "cd" else FloatTensorType)([None, 1])) for n in columns]
    feeds = {n: x[:, None].astype(object if n in "cd" else x.dtype) for n, x in columns.items()}
    feeds["c"][0] = "unseen"
    assert_agrees(to_onnx(pipeline, initial_types=types), feeds)


def test_a_dictionary_as_input():
    rows = [dict(zip("abcde", row)) for row in X.tolist()]
    pipeline = make_pipeline(DictVectorizer(), linear_model.Ridge()).fit(rows, VALUE)
    types = [("row", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    model, row = to_onnx(pipeline, initial_types=types), {"d": 0.3, "a": 2.0, "z": 1.0}
    assert_same([onnx_jax.load(model)(row)], onnx_runtime(model, {"row": row}))


@pytest.mark.parametrize(
    ("kind", "y"),
    [
        (lightgbm.LGBMRegressor, VALUE),
        (lightgbm.LGBMClassifier, TWO),
        (lightgbm.LGBMClassifier, NAMES),
    ],
)
def test_lightgbm_with_gaps_and_categories(kind, y):
    def prepared(x):
        return with_gaps(np.column_stack([np.floor(np.abs(x[:, 0] + 3) * 2), x[:, 1:]]))

    booster = kind(min_child_samples=5, min_data_per_group=5, n_jobs=1, verbose=-1, **FEW)
    booster.fit(prepared(X), y, categorical_feature=[0])
    types = [("X", onnxmltools.convert.common.data_types.FloatTensorType([None, 5]))]
    assert_agrees(
        onnxmltools.convert_lightgbm(booster, initial_types=types), {"X": prepared(UNSEEN)}
    )


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestClassifier(**FEW),
        svm.SVC(probability=True),
        linear_model.LogisticRegression(),
    ],
    ids=lambda each: type(each).__name__,
)
def test_only_strings_need_the_host(estimator):
    rows = UNSEEN[:8]
    numbered = to_onnx(estimator.fit(X, TWO), X, options={"zipmap": False})
    labels, _ = jax.jit(onnx_jax.load(numbered))(rows)
    assert labels.tolist() == estimator.predict(rows).tolist()

    named = to_onnx(estimator.fit(X, NAMES), X)
    with pytest.raises(onnx_jax.DynamicShapeError):
        jax.jit(onnx_jax.load(named))(rows)
    scores = jax.jit(jax.vmap(onnx_jax.load(named, outputs=["probabilities"])))(rows[:, None])
    assert_same(scores[:, 0], estimator.predict_proba(rows).astype(np.float32), 1e-4, 1e-5)


def test_the_gradient_of_a_support_vector_machine():
    machine = svm.SVC(probability=True, random_state=0).fit(X, NAMES)
    model = onnx_jax.load(to_onnx(machine, X), outputs=["probabilities"])
    row, steps = UNSEEN[:1], np.eye(5) * 1e-5
    rise = machine.predict_proba(row + steps) - machine.predict_proba(row - steps)
    gradient = jax.grad(lambda x: model(x)[0, 0])(row)
    assert_same(gradient[0], np.float32(rise[:, 0] / 2e-5), 1e-3, 1e-5)
