"""What a long-lived service does. As a program, it does one such thing and prints what it saw."""

import ctypes
import gc
import json
import os
import sys
from pathlib import Path

import numpy as np

from tests.robustness.capped import peak_bytes, status_bytes


def resident_bytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return status_bytes("VmRSS")


def growth(step, warm_up, rounds):
    for number in range(warm_up):
        step(number)
    before = resident_bytes()
    for number in range(rounds):
        step(number)
    return resident_bytes() - before


def calls(path):
    import onnx_jax

    model = onnx_jax.load(path)
    return growth(lambda n: np.asarray(model(ids=np.full(1 + n % 3, n % 7))), 500, 10_000)


def reloads(path):
    import onnx_jax

    return growth(lambda _: np.asarray(onnx_jax.load(path)(np.arange(3))), 20, 200)


def settings(path):
    """Those that importing, loading and calling have changed."""
    import jax

    def snapshot():
        return {**jax.config.values, **os.environ, "NumPy errors": np.geterr()}

    jax.numpy.zeros(1)
    before = snapshot()
    import onnx_jax

    onnx_jax.load(path)(np.arange(3))
    after = snapshot()
    return [name for name in before if before[name] != after[name]] + sorted(
        os.environ.keys() - before.keys()
    )


def compiled(path):
    """How many programs a start compiles, with JAX's cache set as the guide has it."""
    import jax

    import onnx_jax

    jax.config.update("jax_compilation_cache_dir", str(path.parent / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
    model, ids = onnx_jax.load(path), np.arange(3)
    model(ids)
    jax.grad(lambda params: model.apply(params, ids).sum())(model.params)
    return events.count("compile_requests_use_cache") - events.count("cache_hits")


def peak(path):
    """How far loading and calling raise the peak of memory, and the result."""
    import jax

    import onnx_jax.loading

    jax.jit(lambda x: x @ x)(np.eye(2))
    before = resident_bytes()
    model = onnx_jax.load(path)
    result = model(np.ones(model.inputs[0].shape, "f4"))
    return float(result.mean()), peak_bytes() - before


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]))))
