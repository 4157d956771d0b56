"""The cost of a call: a tiny network beside the same one written by hand and jitted."""

from typing import Any

from benchmarks.case import Case, Row
from benchmarks.inference import side_by_side
from benchmarks.runtimes import PEERS, Call, OnnxJax, OnnxRuntime
from models.zoo.entry import Inputs
from models.zoo.tabular import mlp_layers

DEFAULT_MODELS = ["mlp"]


class Direct(OnnxJax):
    """The plainest call, with a NumPy array by position."""

    def call_on(self, inputs: Inputs) -> Call:
        function, x = self.function, inputs["x"]
        return lambda: function(x).block_until_ready()


class ByHand(Direct):
    name = "by hand"

    def load(self) -> None:
        *hidden, (last_weight, last_bias) = self.jax.device_put(mlp_layers())

        def mlp(x: Any) -> Any:
            for weight, bias in hidden:
                x = self.jax.nn.relu(x @ weight + bias)
            return x @ last_weight + last_bias

        self.function = self.jax.jit(mlp)


def measure(case: Case) -> list[Row]:
    if case.name not in DEFAULT_MODELS:
        raise ValueError(f"only mlp is written by hand, not {case.name}")
    return side_by_side(case, [Direct, ByHand, *(PEERS[name] for name in case.peers)], OnnxRuntime)
