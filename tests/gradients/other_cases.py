"""Cases for the operators that the node suite has none for, and the operators that have none."""

from functools import partial

import numpy as np

from tests.helpers import node_model, normal, parse

ROUNDS = "It rounds, so differences see steps where the gradient passes straight through."
EXCEPTIONS = dict.fromkeys(["DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "FakeQuantize"], ROUNDS)


def floats(*shapes):
    return [normal(*shape, seed=at, dtype=float) for at, shape in enumerate(shapes)]


def octets(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def node(domain, op_type, inputs, **options):
    model = node_model(op_type, inputs, domain=domain, opset=1 if domain else 21, **options)
    return (domain, op_type), model


standard, ml = partial(node, ""), partial(node, "ai.onnx.ml")
microsoft, openvino = partial(node, "com.microsoft"), partial(node, "org.openvinotoolkit")


def graph(op_type, nodes, domain=""):
    text = f"g (double[2, 3] x, double[2, 3] w) => (double[?, ?] y) {{ {nodes} }}"
    model = parse(text, domains={domain: 1} if domain else None, one=1)
    return (domain, op_type), (model, dict(zip("xw", floats((2, 3), (2, 3)))))


ROW, ROWS, TOKENS, IMAGE = (8,), (2, 8), (2, 3, 8), (1, 4, 4, 4)
IDS, SCALE, ZERO = np.array([[0, 1, 1], [1, 0, 1]], np.int32), np.array(0.02), np.uint8(128)
PAIR, JOIN = "s = SequenceConstruct(x, w)", "y = ConcatFromSequence<axis = 0>"
NUMBERS = normal(16).tolist()
RBF = {"kernel_type": "RBF", "kernel_params": [0.1, 0.0, 0.0], "support_vectors": NUMBERS}
BOXES = np.array([[[0.1, 0.1, 0.4, 0.4, 0.5, 0.5, 0.9, 0.9], [0.1] * 8]])

OTHER_CASES = [
    standard("Cast", floats(ROW), to=11),
    standard("CastLike", floats(ROW, ROW)),
    standard(
        "MaxRoiPool", [*floats(IMAGE), np.array([[0, 0.1, 0.1, 2.9, 2.9]])], pooled_shape=[2, 2]
    ),
    standard("SimplifiedLayerNormalization", floats(TOKENS, ROW), stash_type=11),
    standard("Trilu", floats(TOKENS)),
    graph("ConcatFromSequence", f"{PAIR} {JOIN}(s)"),
    graph(
        "Gradient",
        """h = Mul(x, w) z = Sin(h)
        y = ai.onnx.preview.training.Gradient<xs = ["x"], zs = ["w"], y = "z">(x, w)""",
        "ai.onnx.preview.training",
    ),
    graph(
        "If",
        """total = ReduceSum<keepdims = 0>(x) c = Cast<to = 9>(total) y = If(c) <
            then_branch = a () => (double[2, 3] p) { p = Mul(x, w) },
            else_branch = b () => (double[2, 3] q) { q = Log(x) }>""",
    ),
    graph("Optional", "o = Optional(x) y = OptionalGetElement(o)"),
    graph("SequenceAt", f"{PAIR} y = SequenceAt(s, one)"),
    graph("SequenceConstruct", "y = SequenceConstruct(x, w)"),
    graph("SequenceErase", f"{PAIR} t = SequenceErase(s) {JOIN}(t)"),
    graph("SequenceInsert", f"{PAIR} t = SequenceInsert(s, x, one) {JOIN}(t)"),
    microsoft("Attention", [*floats(TOKENS, (8, 24), (24,)), IDS], num_heads=2),
    microsoft("BiasAdd", floats(TOKENS, ROW, TOKENS)),
    microsoft("BiasGelu", floats(TOKENS, ROW)),
    microsoft("BiasSplitGelu", floats(TOKENS, ROW)),
    microsoft("DequantizeLinear", [octets(8), SCALE, ZERO]),
    microsoft(
        "EmbedLayerNormalization", [IDS, IDS, *floats(ROWS, (3, 8), ROWS, ROW, ROW)], outputs=2
    ),
    microsoft("FastGelu", floats(TOKENS, ROW)),
    microsoft("FusedConv", floats(IMAGE, (2, 4, 3, 3), (2,)), activation="Tanh"),
    microsoft("FusedGemm", floats(ROWS, (8, 3), (3,)), activation="Sigmoid"),
    microsoft("FusedMatMul", floats(TOKENS, ROWS), transB=1, alpha=0.5),
    microsoft("GatherBlockQuantized", [octets(2, 8), IDS, *floats((2, 1))], block_size=16),
    microsoft("Gelu", floats(TOKENS)),
    microsoft("GroupNorm", floats(IMAGE, (4,), (4,)), groups=2, activation=1),
    microsoft(
        "GroupQueryAttention",
        [*floats((2, 3, 16), TOKENS, TOKENS), None, None, np.int32([2, 1]), np.int32(3)],
        num_heads=2,
        kv_num_heads=1,
        outputs=3,
    ),
    microsoft(
        "MatMulBnb4",
        [*floats((2, 16)), octets(16), *floats((2,))],
        K=16,
        N=2,
        block_size=16,
        quant_type=1,
    ),
    microsoft(
        "MatMulIntegerToFloat",
        [octets(2, 8), octets(8, 3), SCALE, SCALE, ZERO, ZERO, *floats((3,))],
    ),
    microsoft(
        "MatMulNBits", [*floats((2, 16)), octets(2, 1, 8), *floats((2,))], K=16, N=2, block_size=16
    ),
    microsoft(
        "MultiHeadAttention",
        [*floats(TOKENS, TOKENS, TOKENS, (24,)), IDS],
        num_heads=2,
        unidirectional=1,
    ),
    microsoft("NhwcConv", floats(IMAGE, (2, 3, 3, 4))),
    microsoft("QGemm", [octets(2, 8), SCALE, ZERO, octets(8, 3), SCALE, ZERO]),
    microsoft("QuickGelu", floats(TOKENS)),
    microsoft("RotaryEmbedding", [*floats(TOKENS), IDS.astype(int), *floats((4, 2), (4, 2))]),
    microsoft("SkipGroupNorm", floats(IMAGE, (4,), (4,), IMAGE), groups=2, activation=0),
    microsoft("SkipLayerNormalization", floats(TOKENS, TOKENS, ROW, ROW, ROW)),
    microsoft("SkipSimplifiedLayerNormalization", floats(TOKENS, TOKENS, ROW)),
    microsoft(
        "QAttention",
        [octets(2, 3, 8) % 3, octets(8, 24) % 2, *floats((24,)), np.array(0.4), np.array(0.6)],
        num_heads=2,
    ),
    ml("FeatureVectorizer", floats(ROWS, ROWS), inputdimensions=[8, 8]),
    ml(
        "Imputer",
        [np.array([[1, np.nan]])],
        imputed_value_floats=[2.0],
        replaced_value_float=np.nan,
    ),
    ml(
        "LinearClassifier",
        floats(ROWS),
        coefficients=NUMBERS,
        classlabels_ints=[0, 1],
        post_transform="SOFTMAX",
        outputs=2,
    ),
    ml("LinearRegressor", floats(ROWS), coefficients=NUMBERS, targets=2),
    ml("Normalizer", floats(ROWS), norm="L2"),
    ml("Scaler", floats(ROWS), offset=[1.0], scale=[2.0]),
    ml(
        "SVMClassifier",
        floats(ROWS),
        classlabels_ints=[0, 1],
        vectors_per_class=[1, 1],
        coefficients=[1.0, -1.0],
        rho=[0.1],
        prob_a=[-2.0],
        prob_b=[0.1],
        outputs=2,
        **RBF,
    ),
    ml("SVMRegressor", floats(ROWS), n_supports=2, coefficients=[1.0, -1.0], rho=[0.1], **RBF),
    openvino("DeformableConv2D", floats(IMAGE, (1, 8, 3, 3), (2, 4, 2, 2))),
    openvino(
        "DetectionOutput",
        [*floats((1, 8)), np.array([[0.1, 0.9, 0.3, 0.7]]), BOXES],
        nms_threshold=0.5,
        keep_top_k=[2],
        normalized=1,
    ),
    openvino("GroupNorm", floats(IMAGE, (4,), (4,)), num_groups=2),
    openvino("Normalize", floats(IMAGE, (4,)), eps=1e-6),
    openvino("Swish", floats(ROWS, ())),
]
