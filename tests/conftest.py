import os

# Both oracles report their use to their makers unless they are told not to.
os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share a GPU.
