"""Times onnx_jax beside other runtimes: `python -m benchmarks --help`."""
