"""Mutates small models, and reports each crash, hang or exception that is no `onnx_jax.Error`."""

import argparse
import json
import os
import sys
from collections import Counter

from tests.robustness.fuzz.campaign import FAULTS, results

parser = argparse.ArgumentParser(prog="python -m tests.robustness.fuzz", description=__doc__)
parser.add_argument("--count", type=int, default=20_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--first", type=int, default=0, help="with --count 1, repeats one mutant")
parser.add_argument("--log", default=os.devnull, help="a file for every result, as JSON lines")
options = parser.parse_args()

outcomes = Counter()
with open(options.log, "w") as log:
    for result in results(options.seed, options.first, options.count):
        outcomes[result.outcome] += 1
        print(json.dumps(result), file=log, flush=True)
        if result.outcome in FAULTS:
            print(f"Mutant {result.number}: {result.outcome}\n{result.detail}", flush=True)
print(", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common()))
sys.exit(any(outcomes[fault] for fault in FAULTS))
