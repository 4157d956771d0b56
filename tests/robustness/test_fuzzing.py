"""A short run of the fuzzer. The long one is `python -m tests.robustness.fuzz`."""

import sys

import pytest

from tests.robustness.fuzz.campaign import FAULTS, results


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory")
def test_mutants_run_or_are_refused():
    found = list(results(seed=0, first=0, count=400))
    assert [result for result in found if result.outcome in FAULTS] == []
    # Mutants that all fail to parse would test little.
    assert sum(result.outcome == "ran" for result in found) > 60
    assert sum(result.outcome == "refused at call" for result in found) > 40
