"""Twenty different sentences through text to speech, where nearly each has a new length."""

import time

from benchmarks.case import Case, Row
from benchmarks.runtimes import OnnxJax, OnnxRuntime
from benchmarks.timing import SETTLING_SECONDS, seconds_of
from models.zoo.speaking import ENCODERS, SENTENCES

DEFAULT_MODELS = list(ENCODERS)


def measure(case: Case) -> list[Row]:
    sentences = [ENCODERS[case.name](sentence) for sentence in SENTENCES]
    runtimes = [OnnxJax(case), OnnxRuntime(case)]
    rows: list[Row] = [
        {"runtime": runtime.name, "load, s": seconds_of(runtime.load)} for runtime in runtimes
    ]
    for reading in ("first", "second"):
        totals = [0.0] * len(runtimes)
        for inputs in sentences:
            for index, runtime in enumerate(runtimes):
                time.sleep(SETTLING_SECONDS)
                totals[index] += seconds_of(runtime.call_on(inputs))
        for row, total in zip(rows, totals):
            row |= {f"{reading} reading, s": total, f"{reading} ratio": total / totals[0]}
    return rows
