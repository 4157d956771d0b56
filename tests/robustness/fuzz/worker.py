"""Loads and calls a range of mutants, and prints a line of JSON for each."""

import faulthandler
import json
import math
import random
import signal
import sys
import time
import traceback
import warnings
from functools import cache

import jax
import numpy as np

import onnx_jax
from tests.robustness.capped import cap_memory
from tests.robustness.fuzz import seeds
from tests.robustness.fuzz.mutations import mutate

CPU_SECONDS, WALL_SECONDS = 20, 300
LARGEST_INPUT = 10_000


@cache
def all_seeds():
    return [*seeds.written(), *seeds.drawn()]


def mutant(seed, number):
    """Its bytes, its seed's feeds, and the dice that made it."""
    dice = random.Random(f"{seed} {number}")
    model, feeds = dice.choice(all_seeds())
    return mutate(model, dice), feeds, dice


def feeds_for(model, original, rng):
    feeds = {}
    for info in model.inputs:
        shape = tuple(n if isinstance(n, int) else 2 for n in info.shape or ())
        dtype, before = info.dtype or np.dtype("f4"), original.get(info.name)
        if before is not None and (before.shape, before.dtype) == (shape, dtype):
            feeds[info.name] = before
        elif math.prod(max(n, 1) for n in shape) <= LARGEST_INPUT and len(shape) < 10:
            feeds[info.name] = seeds.sample(rng, dtype, shape)
    return feeds


def attempt(data, original, dice):
    """How far the mutant gets, and what stops it."""
    outcome = "refused at load"
    try:
        model = onnx_jax.load(data, optimize=dice.random() < 0.8)
        outcome = "refused at call"
        feeds = feeds_for(model, original, np.random.default_rng(0))
        jax.block_until_ready(model(feeds, rng=jax.random.key(0)))
    except onnx_jax.Error as error:
        return outcome, f"{type(error).__name__} from {type(error.__cause__).__name__}: {error}"
    except Exception:
        return "exception", traceback.format_exc()
    return "ran", ""


def main(seed, start, stop):
    cap_memory()
    warnings.simplefilter("ignore")
    jax.config.update("jax_disable_most_optimizations", True)  # Compiling is most of the time.
    faulthandler.enable()
    for alarm in (signal.SIGPROF, signal.SIGALRM):  # These show the stack and end the process.
        faulthandler.register(alarm, all_threads=False, chain=True)
    for number in range(start, stop):
        arguments = mutant(seed, number)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        began = time.process_time()
        outcome, detail = attempt(*arguments)
        print(json.dumps([number, outcome, detail, time.process_time() - began]), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
