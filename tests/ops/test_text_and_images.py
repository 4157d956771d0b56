import io

import jax
import numpy as np
import pytest
from PIL import Image

import onnx_jax
from tests.helpers import assert_matches_onnx_runtime, node_model, onnx_runtime, run


def text(value):
    return np.array(value, object)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("StringConcat", [[["a"], ["é"]], ["b", ""]], {}),
        ("StringConcat", ["a", "b"], {}),
        ("StringSplit", [[[" a  b c ", ""]]], {"outputs": 2}),
        ("StringSplit", [[" a  b c ", "d"]], {"outputs": 2, "maxsplit": 1}),
        ("StringSplit", [["a--b----c", "", "--"]], {"outputs": 2, "delimiter": "--"}),
        ("RegexFullMatch", [["αβγ", "abc", "٣", "3", "3\n"]], {"pattern": r"\p{Greek}+|\d$"}),
        ("RegexFullMatch", [["ab", "a]", "a" * 64 + "!"]], {"pattern": "([[:alpha:]]+)+"}),
    ],
)
def test_strings(op_type, inputs, options):
    assert_matches_onnx_runtime(*node_model(op_type, list(map(text, inputs)), **options))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"stopwords": ["THE"]}, ["Été", "", "the end"]),
        ({"stopwords": ["THE"], "is_case_sensitive": 1}, ["The", "Été", "", "the end"]),
        ({"case_change_action": "UPPER"}, ["THE", "ÉTÉ", "", "THE END"]),
        ({"stopwords": ["the", "été", "", "the end"]}, [""]),
    ],
)
def test_string_normalizer(attributes, expected):
    words = text([["The", "Été", "", "the end"]])
    assert run(*node_model("StringNormalizer", [words], **attributes))[0].tolist() == [expected]


def test_locale_with_its_own_case_rules_is_refused():
    with pytest.raises(onnx_jax.UnsupportedError, match="tr_TR"):
        run(*node_model("StringNormalizer", [text(["I"])], locale="tr_TR"))


@pytest.mark.parametrize(
    ("mode", "shortest", "skips"), [("TF", 1, 0), ("IDF", 2, 2), ("TFIDF", 1, 9)]
)
def test_tf_idf(mode, shortest, skips):
    rng = np.random.default_rng(0)
    tokens, pool = rng.integers(1, 6, (3, 14)), [2, 4, 1, 2, 2, 1, 3, 3, 1, 2, 3, 4, 4, 1]
    attributes = {
        "mode": mode,
        "min_gram_length": shortest,
        "max_gram_length": 3,
        "max_skip_count": skips,
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": range(7),
        "weights": rng.random(7).tolist(),
    }
    model, feeds = node_model("TfIdfVectorizer", [tokens], pool_int64s=pool, **attributes)
    [expected] = onnx_runtime(model, feeds)
    np.testing.assert_allclose(jax.jit(onnx_jax.load(model))(feeds), expected, rtol=1e-6)
    words, names = tokens.astype(str).astype(object), list(map(str, pool))
    [actual] = run(*node_model("TfIdfVectorizer", [words], pool_strings=names, **attributes))
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def encoded(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return np.frombuffer(file.getvalue(), np.uint8)


def test_image_decoder():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    decode = onnx_jax.op("ImageDecoder")
    stream = encoded(pixels, "PNG")
    np.testing.assert_array_equal(decode(stream, pixel_format="BGR"), pixels[..., ::-1])
    assert decode(stream, pixel_format="Grayscale").shape == (20, 30, 1)
    assert decode(stream[:200]).shape == decode(encoded(pixels, "GIF")).shape == (0, 0, 3)
