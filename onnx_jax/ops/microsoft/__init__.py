"""The com.microsoft domain: what ONNX Runtime's optimiser, quantiser and model builder write."""
