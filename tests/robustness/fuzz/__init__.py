"""A seeded fuzzer: `python -m tests.robustness.fuzz --count 20000`."""
