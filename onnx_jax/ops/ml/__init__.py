"""The ai.onnx.ml domain: classical models, and the steps that prepare their features."""
