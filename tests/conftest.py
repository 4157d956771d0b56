import os

import jax
import pytest

# Both oracles report their use to their makers unless they are told not to.
os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share a GPU.


@pytest.fixture(autouse=True, scope="session")
def compile_each_program_once(tmp_path_factory):
    """Many cases come down to the same program. JAX still reports each as a compilation."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("programs")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
