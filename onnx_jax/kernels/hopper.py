"""Uses a Pallas kernel where a program turns out to run on a single Hopper GPU, such as an H100.

That is only known when it is lowered. XLA can't spread such a kernel over devices, and an exported
program has to run on other GPUs too.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir

from onnx_jax.kernels.target import compute_capabilities, target

Kernel = Callable[..., Array]


def is_hopper() -> bool:
    """Pallas had another interface before jax 0.11."""
    is_possible = target().platform == "gpu" and jax.__version_info__ >= (0, 11)
    return is_possible and compute_capabilities() == {9.0}


def on_one_hopper(kernel: Kernel, elsewhere: Kernel, *operands: Array) -> Array:
    """It has no derivatives, so callers lend it some."""
    return _choice.bind(*operands, kernel=kernel, elsewhere=jax.make_jaxpr(elsewhere)(*operands))


def _lower(ctx: Any, *operands: Any, kernel: Kernel, elsewhere: Any) -> Any:
    module = ctx.module_context
    is_alone = getattr(module.axis_context, "num_devices", None) == 1
    is_here = tuple(module.platforms) == ("cuda",) and not module.lowering_parameters.for_export
    chosen = kernel if is_alone and is_here else lambda *xs: jaxpr_as_fun(elsewhere)(*xs)[0]
    with jax.enable_x64(True):
        return mlir.lower_fun(chosen, multiple_results=False)(ctx, *operands)


def _batch(operands: Any, axes: Any, *, kernel: Kernel, elsewhere: Any) -> tuple[Array, int]:
    mapped = jax.vmap(lambda *xs: jaxpr_as_fun(elsewhere)(*xs)[0], tuple(axes))
    return on_one_hopper(jax.vmap(kernel, tuple(axes)), mapped, *operands), 0


_choice = Primitive("on_one_hopper")
_choice.def_impl(lambda *xs, kernel, elsewhere: jaxpr_as_fun(elsewhere)(*xs)[0])
_choice.def_abstract_eval(lambda *xs, kernel, elsewhere: elsewhere.out_avals[0])
mlir.register_lowering(_choice, _lower)
batching.primitive_batchers[_choice] = _batch
