"""Times calls by the clock, waiting for the device."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax

_FEWEST_CALLS = 3


def timed(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def median_time(call: Callable[[], Any], seconds: float = 0.02) -> float:
    """Keeps calling for that many seconds."""
    deadline = time.perf_counter() + seconds
    times: list[float] = []
    while len(times) < _FEWEST_CALLS or time.perf_counter() < deadline:
        times.append(timed(call))
    return statistics.median(times)
