"""The result of a model that has several outputs."""

from collections.abc import Iterable
from typing import Any

import jax

from onnx_jax.errors import suggestion


@jax.tree_util.register_pytree_node_class
class Outputs(tuple[Any, ...]):
    """A tuple that also takes names: `out[0]`, `out["logits"]`, `out.items()`."""

    _names: tuple[str, ...]

    def __new__(cls, names: tuple[str, ...], values: Iterable[Any]) -> "Outputs":
        outputs = super().__new__(cls, values)
        outputs._names = names
        return outputs

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._names:
                raise KeyError(f"the model has no output {key!r}.{suggestion(key, self._names)}")
            key = self._names.index(key)
        return super().__getitem__(key)

    def keys(self) -> tuple[str, ...]:
        return self._names

    def values(self) -> tuple[Any, ...]:
        return tuple(self)

    def items(self) -> tuple[tuple[str, Any], ...]:
        return tuple(zip(self._names, self))

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name!r}: {value!r}' for name, value in self.items())})"

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self._names, tuple(self)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        return tuple(self), self._names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Iterable[Any]) -> "Outputs":
        return cls(names, values)
