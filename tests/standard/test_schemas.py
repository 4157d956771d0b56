"""Every version of every operator in `onnx.defs` has a function that fits its schema."""

import inspect

import onnx
import pytest

import onnx_jax.ops  # noqa: F401
from onnx_jax.ops.registry import find

READ_BY_THE_PARSER = {"Constant", "consumed_inputs"}
SCHEMAS = {}
for _schema in onnx.defs.get_all_schemas_with_history():
    if _schema.name not in READ_BY_THE_PARSER:
        SCHEMAS.setdefault(f"{_schema.domain}::{_schema.name}", []).append(_schema)


def misfits(schema):
    operator = find(schema.domain, schema.name, schema.since_version)
    if not operator:
        yield "it has no entry"
        return
    if operator.at_load:  # Its function takes what that makes of the attributes.
        return
    attributes = {k: v for k, v in schema.attributes.items() if k not in READ_BY_THE_PARSER}
    always = [name for name, each in attributes.items() if each.required or each.default_value.type]
    always += ["kernel_shape"] * (schema.name == "LpPool")  # Version 1 forgot to require it.
    counted = ["num_outputs"] * ("num_outputs" in operator.parameters)
    most_inputs = min(schema.max_input, len(schema.inputs) + 1)
    # Split-1 takes its sizes as an attribute or as an input, but not as both.
    calls = (schema.min_input, always), (schema.min_input, attributes), (most_inputs, always)
    for count, keywords in calls:
        try:
            inspect.signature(operator.function).bind(
                *range(count), **dict.fromkeys([*keywords, *counted])
            )
        except TypeError as error:
            yield f"with {count} inputs, {error}"


@pytest.mark.parametrize("name", sorted(SCHEMAS))
def test_every_version_fits(name):
    found = {schema.since_version: list(misfits(schema)) for schema in SCHEMAS[name]}
    assert not {version: reasons for version, reasons in found.items() if reasons}
