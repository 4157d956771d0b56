"""Names as files spell them."""

from collections.abc import Iterable

import onnx

FunctionKey = tuple[str, str, str]
"""A function's domain, name and overload."""


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8, such as one in a Windows code page."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in imports}


def called(node: onnx.NodeProto) -> FunctionKey:
    return domain_of(node.domain), text(node.op_type), node.overload
