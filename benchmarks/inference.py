"""One call of a model, in each runtime."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmarks.case import Case, Row
from benchmarks.fresh import in_a_new_process
from benchmarks.report import noting_failure
from benchmarks.runtimes import PEERS, OnnxJax, OnnxRuntime, Runtime, Torch
from benchmarks.timing import interleaved

DEFAULT_MODELS = ["resnet50", "mobilenetv2", "vit", "bert", "minilm"]


def measure(case: Case) -> list[Row]:
    oracle = Torch if case.device == "gpu" and case.entry.network else OnnxRuntime
    return side_by_side(case, [OnnxJax, *(PEERS[name] for name in case.peers)], oracle)


def side_by_side(case: Case, kinds: Sequence[type[Runtime]], oracle: type[Runtime]) -> list[Row]:
    """A row for each runtime. Times are compared with the first's, and values with `oracle`'s."""
    inputs = case.inputs()
    reference = oracle(replace(case, precision="float32"))
    reference.load()
    expected = reference.arrays(reference.call_on(inputs)())
    del reference

    rows: dict[str, Row] = {kind.name: {"runtime": kind.name} for kind in kinds}
    calls, errors = {}, {}
    for kind in kinds:
        with noting_failure(rows[kind.name]):
            runtime = kind(case)
            runtime.load()
            call = runtime.call_on(inputs)
            errors[kind.name] = relative_error(runtime.arrays(call()), expected)
            calls[kind.name] = call

    times = interleaved(calls, case.seconds)
    ours = times.get(kinds[0].name, np.nan)
    for kind in (kind for kind in kinds if kind.name in times):
        row, time = rows[kind.name], times[kind.name]
        row |= {"ms": time * 1e3, "ratio": time / ours, "error": errors[kind.name]}
        if case.fresh:
            with noting_failure(row):
                row |= in_a_new_process(kind, case)
    return list(rows.values())


def relative_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The largest difference in any output, over the largest value of that output."""
    errors = []
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.shape != theirs.shape:
            raise ValueError(f"an output has shape {ours.shape}, not {theirs.shape}")
        errors.append(np.abs(ours.astype(np.float64) - theirs).max() / (np.abs(theirs).max() or 1))
    return float(np.max(errors))
