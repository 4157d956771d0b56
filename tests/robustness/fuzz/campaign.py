"""Feeds mutants to one worker at a time, and starts another when it dies."""

import json
import signal
import tempfile
from typing import NamedTuple

from tests.robustness.capped import start

FAULTS = ("exception", "crash", "hang")
MUTANTS_PER_WORKER = 2000


class Result(NamedTuple):
    number: int
    outcome: str
    detail: str
    seconds: float


def results(seed, first, count):
    number, end = first, first + count
    while number < end:
        stop = min(number + MUTANTS_PER_WORKER, end)
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            with start("tests.robustness.fuzz.worker", seed, number, stop, stderr=log) as worker:
                for line in worker.stdout:
                    yield Result(*json.loads(line))
                    number += 1
            if number < stop:
                log.seek(0)
                hung = -worker.returncode in (signal.SIGPROF, signal.SIGALRM)
                yield Result(number, "hang" if hung else "crash", log.read()[-20_000:], 0)
                number += 1
