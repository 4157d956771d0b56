"""TfIdfVectorizer. Integers are counted inside the program, and strings on the host."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import Ints, Tensor, is_known, namespace


class _Level(NamedTuple):
    """One depth of the tree of the pool's n-grams."""

    codes: np.ndarray  # Sorted: a node's parent and its own token, as one number.
    grams: np.ndarray  # The n-gram that ends at each node, or -1.


@op("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ValueError(f"mode is {mode!r}; it must be 'TF', 'IDF' or 'TFIDF'")
    if x.ndim not in (1, 2) or not len(pool_strings if x.dtype == object else pool_int64s):
        raise ValueError("its input must have rank 1 or 2, and the type of its pool")
    vocabulary, levels, count = _tree(tuple(pool_strings or pool_int64s), tuple(ngram_counts))
    if len(ngram_indexes) != count or min(ngram_indexes) < 0 or len(weights) not in (0, count):
        raise ValueError(f"each of its {count} n-grams needs an index from 0, and a weight if any")

    xp = namespace(x)
    tokens = _positions(xp.atleast_2d(x), vocabulary)
    found = [xp.zeros((tokens.shape[0], 0), np.int64)]
    for length in range(max(min_gram_length, 1), min(max_gram_length, len(levels)) + 1):
        skips = min(max_skip_count, tokens.shape[1]) if length > 1 else 0
        found += [_grams(tokens, levels[:length], len(vocabulary), n + 1) for n in range(skips + 1)]
    grams = xp.concatenate(found, axis=1)
    counts = _summed(grams, (grams >= 0).astype(np.float32), count)
    if mode == "IDF":
        counts = xp.minimum(counts, 1)
    if mode != "TF" and weights:
        counts = counts * np.array(weights, np.float32)
    width = max(ngram_indexes) + 1
    return _summed(np.array(ngram_indexes), counts, width).reshape(*x.shape[:-1], width)


@lru_cache(maxsize=16)
def _tree(pool: tuple[Any, ...], starts: tuple[int, ...]) -> tuple[np.ndarray, list[_Level], int]:
    """The pool's distinct tokens, its tree and its number of n-grams."""
    items = np.array(pool, object if isinstance(pool[0], str) else np.int64)
    vocabulary, tokens = np.unique(items, return_inverse=True)
    groups = [part.reshape(-1, n) for n, part in enumerate(np.split(tokens, starts)[1:], 1)]
    parents = np.zeros(sum(map(len, groups)), np.int64)
    levels, done = [], 0
    for depth, ending in enumerate(groups):
        own = np.concatenate([group[:, depth] for group in groups[depth:]])
        if not len(own):
            break
        codes, nodes = np.unique(parents * len(vocabulary) + own, return_inverse=True)
        grams = np.full(len(codes), -1)
        grams[nodes[: len(ending)]] = done + np.arange(len(ending))
        if (grams >= 0).sum() != len(ending):
            raise ValueError(f"its pool holds a {depth + 1}-gram twice")
        levels.append(_Level(codes, grams))
        parents, done = nodes[len(ending) :], done + len(ending)
    return vocabulary, levels, done


def _grams(tokens: Tensor, levels: list[_Level], radix: int, step: int) -> Tensor:
    """The pool's n-gram, or -1, that starts at each position and takes every `step`th token."""
    xp = namespace(tokens)
    width = max(tokens.shape[1] - step * (len(levels) - 1), 0)
    nodes = xp.zeros((tokens.shape[0], width), np.int64)
    for depth, level in enumerate(levels):
        token = tokens[:, depth * step :][:, :width]
        nodes = _positions(xp.where(token < 0, -1, nodes * radix + token), level.codes)
    return xp.where(nodes < 0, -1, xp.asarray(levels[-1].grams)[nodes])


def _positions(x: Tensor, table: np.ndarray) -> Tensor:
    """Where each element is in a sorted table, or -1."""
    xp = namespace(x)
    table = xp.asarray(table)
    nearest = xp.minimum(xp.searchsorted(table, x), len(table) - 1).astype(np.int64)
    return xp.where(table[nearest] == x, nearest, -1)


def _summed(columns: Tensor, values: Tensor, width: int) -> Tensor:
    """Adds each row's values up in their columns."""
    where = namespace(values).arange(values.shape[0])[:, None], columns
    if not is_known(values):
        return jnp.zeros((values.shape[0], width), np.float32).at[where].add(values)
    check_table(width)
    sums = np.zeros((len(values), width), np.float32)
    np.add.at(sums, where, values)
    return sums
