"""Timing that is fair to runtimes which share a few noisy cores."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

ROUNDS = 6
# Thread pools spin for a while after their last task, and would slow whoever runs next.
SETTLING_SECONDS = 0.1


def seconds_of(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def interleaved(calls: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
    """The median time of each call. They take turns in short blocks, so drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(SETTLING_SECONDS)
            call()  # Wakes its threads and refills the processor's caches.
            end = time.perf_counter() + seconds / (ROUNDS * len(calls))
            times[name].append(seconds_of(call))
            while time.perf_counter() < end:
                times[name].append(seconds_of(call))
    return {name: statistics.median(values) for name, values in times.items()}
