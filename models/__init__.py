"""Real models for the tests, the benchmark and the examples."""
