"""Operators on strings, which are NumPy arrays of objects and stay on the host."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.registry import op

_CASE_CHANGES: dict[str, Callable[[str], str]] = {
    "LOWER": str.lower,
    "UPPER": str.upper,
    "NONE": str,
}
_OWN_CASE_RULES = ("tr", "az", "lt")
"""The languages in which Unicode changes case in another way."""


@op("StringConcat", since=20, host=True)
def string_concat(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    pairs = np.broadcast(a, b).size
    check_table(pairs)
    characters = sum(sum(map(len, x.flat)) * pairs // max(x.size, 1) for x in (a, b))
    check_table(characters // 8)  # In the space of an element each.
    return np.asarray(a + b, object)


@op("StringSplit", since=20, host=True)
def string_split(
    x: np.ndarray, *, delimiter: str = "", maxsplit: int = -1
) -> tuple[np.ndarray, np.ndarray]:
    def pieces(text: str) -> list[str]:
        if not delimiter:
            return text.strip().split(None, maxsplit)
        return text.split(delimiter, maxsplit) if text else []

    rows = [pieces(text) for text in x.flat]
    width = max(map(len, rows), default=0)
    padded = np.array([row + [""] * (width - len(row)) for row in rows], object)
    counts = np.array([len(row) for row in rows], np.int64)
    return padded.reshape(*x.shape, width), counts.reshape(x.shape)


@op("RegexFullMatch", since=20, host=True)
def regex_full_match(x: np.ndarray, *, pattern: str = "") -> np.ndarray:
    import re2

    options = re2.Options()
    options.log_errors = False
    expression = re2.compile(pattern, options)
    return np.array([bool(expression.fullmatch(text)) for text in x.flat], bool).reshape(x.shape)


@op("StringNormalizer", since=10, host=True)
def string_normalizer(
    x: np.ndarray,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> np.ndarray:
    if case_change_action not in _CASE_CHANGES:
        raise ValueError(f"case_change_action is {case_change_action!r}, not LOWER, UPPER or NONE")
    if locale.replace("-", "_").partition("_")[0] in _OWN_CASE_RULES:
        raise NotImplementedError(f"the case rules of locale {locale!r} are not supported")
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"its input has shape {x.shape}; it must be (C,) or (1, C)")
    comparison = "NONE" if is_case_sensitive else "LOWER"
    unwanted = {_recased(word, comparison) for word in stopwords}
    kept = [word for word in x.flat if _recased(word, comparison) not in unwanted]
    words = [_recased(word, case_change_action) for word in kept] or [""]
    return np.array(words, object).reshape(*x.shape[:-1], -1)


def _recased(text: str, action: str) -> str:
    """One letter for one letter, as in the C library that ONNX Runtime uses."""
    changed = map(_CASE_CHANGES[action], text)
    return "".join(new if len(new) == 1 else old for old, new in zip(text, changed))
