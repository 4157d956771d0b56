"""The costs around the steady state, which only a new process shows."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor

from benchmarks.case import Case, Row
from benchmarks.runtimes import Runtime
from benchmarks.timing import seconds_of


def in_a_new_process(kind: type[Runtime], case: Case) -> Row:
    # A process started in any other way inherits this one's peak memory on Linux.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(first_costs, kind, case).result()


def first_costs(kind: type[Runtime], case: Case) -> Row:
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = empty  # JAX keeps no such cache unless asked to.
        runtime = kind(case)
        inputs, others = case.inputs(), case.inputs_of_another_shape()
        first = seconds_of(runtime.load) + seconds_of(lambda: runtime.call_on(inputs)())
        row = {"first result, s": first, "peak memory, MB": round(runtime.peak_bytes() / 1e6)}
        if others is not None:
            row["new shape, s"] = seconds_of(lambda: runtime.call_on(others)())
        return row
