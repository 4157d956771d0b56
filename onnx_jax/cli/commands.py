"""The commands' arguments and help. Their work is in `actions`."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

from onnx_jax.cli.request import Request
from onnx_jax.cli.terminal import reporting_mistakes

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_INPUTS = "Inputs"

Source = Annotated[str, Argument(help="An ONNX file, or hf://owner/repo/path.onnx.")]
Inputs = Annotated[
    list[str] | None,
    Argument(
        help="Files (.npy, .npz or ONNX .pb) in the model's order, or NAME=FILE, or NAME=16000. "
        "With none, the inputs are random."
    ),
]
Dims = Annotated[
    list[str] | None,
    Option(metavar="NAME=SIZE", help="The size of a named dimension.", rich_help_panel=_INPUTS),
]
Shapes = Annotated[
    list[str] | None,
    Option(metavar="INPUT=1,3,8", help="The whole shape of an input.", rich_help_panel=_INPUTS),
]
Seed = Annotated[
    int,
    Option(
        min=0,
        max=2**32 - 1,
        metavar="N",
        help="For random inputs and nodes.",
        rich_help_panel=_INPUTS,
    ),
]
Values = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A value of the graph to end at, instead of the outputs."),
]
Precision = Annotated[
    Literal["float32", "tensorfloat32", "bfloat16"],
    Option(metavar="TYPE", help="For float32 products: float32, tensorfloat32 or bfloat16."),
]
Optimize = Annotated[bool, Option(help="Rewrite the graph for speed, or run it node for node.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@contextmanager
def _actions() -> Iterator[Any]:
    with reporting_mistakes():
        yield import_module("onnx_jax.cli.actions")


def _show_version(asked: bool) -> None:
    if asked:
        print(version("onnx-jax"))
        raise Exit


@app.callback(epilog="Example: onnx-jax run model.onnx input.npy")
def _overview(
    _: Annotated[
        bool, Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Run, inspect, check, time and export ONNX models with JAX."""


@app.command(epilog="Example: onnx-jax run model.onnx image=cat.npy -o outputs.npz")
def run(
    model: Source,
    inputs: Inputs = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Write the outputs to a .npz, a .npy or a folder."),
    ] = None,
    value: Values = None,
    dim: Dims = None,
    shape: Shapes = None,
    seed: Seed = 0,
    precision: Precision = "float32",
    optimize: Optimize = True,
    json: Json = False,
) -> None:
    """Run a model, and print or write its outputs."""
    request = Request(model, inputs, dim, shape, seed, value, precision, optimize, json)
    with _actions() as actions:
        actions.run(request, output)


@app.command(epilog="Example: onnx-jax inspect model.onnx --nodes")
def inspect(
    model: Source,
    nodes: Annotated[bool, Option("--nodes", help="Also list each node and its values.")] = False,
    html: Annotated[Path | None, Option(help="Write a page with the graph's picture.")] = None,
    json: Json = False,
) -> None:
    """Describe a model, with what is missing to run it and its data-dependent shapes.

    The exit status is 1 if an operator is missing.
    """
    with _actions() as actions:
        runnable = actions.inspect(Request(model, json=json), nodes, html)
    raise Exit(0 if runnable else 1)


@app.command(epilog="Example: onnx-jax compare model.onnx --dim batch=2")
def compare(
    model: Source,
    inputs: Inputs = None,
    rtol: Annotated[
        float | None, Option(min=0, help="By default 1e-4, or 2e-2 for a model with float16.")
    ] = None,
    atol: Annotated[float, Option(min=0, help="A difference that never counts.")] = 1e-6,
    dim: Dims = None,
    shape: Shapes = None,
    seed: Seed = 0,
    precision: Precision = "float32",
    optimize: Optimize = True,
    json: Json = False,
) -> None:
    """Find the first node that differs from ONNX Runtime, and the first NaN or infinity.

    The exit status is 1 if a node differs.
    """
    request = Request(model, inputs, dim, shape, seed, None, precision, optimize, json)
    with _actions() as actions:
        agrees = actions.compare(request, rtol, atol)
    raise Exit(0 if agrees else 1)


@app.command(epilog="Example: onnx-jax bench model.onnx --dim batch=8 --onnxruntime --profile")
def bench(
    model: Source,
    inputs: Inputs = None,
    seconds: Annotated[float, Option(min=0, help="How long to keep calling.")] = 1.0,
    onnxruntime: Annotated[bool, Option("--onnxruntime", help="Also time it, on the CPU.")] = False,
    profile: Annotated[bool, Option("--profile", help="Also show the time by node.")] = False,
    dim: Dims = None,
    shape: Shapes = None,
    seed: Seed = 0,
    precision: Precision = "float32",
    optimize: Optimize = True,
    json: Json = False,
) -> None:
    """Time loading, the first call and later calls."""
    request = Request(model, inputs, dim, shape, seed, None, precision, optimize, json)
    with _actions() as actions:
        actions.bench(request, seconds, onnxruntime, profile)


@app.command(epilog="Example: onnx-jax export model.onnx -o model.jax --platform cpu")
def export(
    model: Source,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default, the model's name with .jax.")
    ] = None,
    platform: Annotated[
        list[str] | None, Option(help="cpu, cuda, rocm or tpu. By default, this machine's.")
    ] = None,
    constraint: Annotated[list[str] | None, Option(help="Such as 'length <= 512'.")] = None,
    gradients: Annotated[int, Option(min=0, help="How often it can be differentiated.")] = 1,
    x64: Annotated[
        bool, Option("--x64", help="Keep 64-bit inputs and outputs, for callers with x64 on.")
    ] = False,
    bind: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Fix an input.", rich_help_panel=_INPUTS),
    ] = None,
    dim: Dims = None,
    shape: Shapes = None,
    value: Values = None,
    precision: Precision = "float32",
    optimize: Optimize = True,
    json: Json = False,
) -> None:
    """Write a file that jax.export.deserialize runs and differentiates without ONNX.

    Dimensions that you give no size stay symbolic.
    """
    request = Request(model, bind, dim, shape, 0, value, precision, optimize, json)
    with _actions() as actions:
        actions.export(request, output, platform, constraint or [], gradients, x64)
