"""What each operator allows under `jit` and `grad`, where its traits and schema don't tell."""

import onnx

import onnx_jax.ops  # noqa: F401
from onnx_jax.ops.registry import REGISTRY

ON_THE_HOST = {
    name for (_, name), entries in REGISTRY.items() if all(each.host for each in entries.values())
}

SETTINGS = {
    "Compress": ("condition",),
    "Dropout": ("training_mode",),
    "Loop": ("trip_count", "condition"),
    "SequenceAt": ("position",),
}
"""Inputs that must be known in some cases only, so that their operators don't declare them."""

STEPS = {"Bernoulli", "Binarizer", "Ceil", "Floor", "Hardmax", "Round", "Sign"}
TREES = {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
LOOKUPS = {"BitCast", "CastMap", "DictVectorizer", "LabelEncoder", "OneHotEncoder", "ZipMap"}
SHAPE_ONLY = {"EyeLike", "PriorBox", "PriorBoxClustered", "RandomNormalLike", "RandomUniformLike"}
KNOWN_INPUTS_ONLY = {"MelWeightMatrix", "Range"}
INTEGER_RESULTS = {"DynamicQuantizeLinear", "QuantizeLinear"}

NO_GRADIENT = STEPS | TREES | LOOKUPS | SHAPE_ONLY | KNOWN_INPUTS_ONLY | INTEGER_RESULTS


def has_gradient(domain, name):
    if name in NO_GRADIENT or name.startswith("QLinear"):
        return False
    if name == "If" or not onnx.defs.has(name, domain):  # A branch reads floats from outside.
        return True
    schema = onnx.defs.get_schema(name, domain=domain)
    return all(
        any("(float)" in kind for each in side for kind in each.types)
        for side in (schema.inputs, schema.outputs)
    )
