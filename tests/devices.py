"""The device that the tests run on. Importing this starts JAX's backend."""

import jax
import pytest

ON_CPU = jax.default_backend() == "cpu"
TAKES_SLICES = ON_CPU and jax.device_count() == 1
only_on_cpu = pytest.mark.skipif(not ON_CPU, reason="It checks what only a CPU's programs do.")
