"""What each command does."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax

from onnx_jax.cli import results
from onnx_jax.cli.feeds import feeds, read_inputs, sized
from onnx_jax.cli.request import Request
from onnx_jax.cli.terminal import show, show_json, working
from onnx_jax.errors import InputError
from onnx_jax.explore import comparison, onnx_runtime
from onnx_jax.explore.page import standalone_page
from onnx_jax.explore.stopwatch import median_time, timed
from onnx_jax.explore.survey import survey
from onnx_jax.explore.text import columns, counted, duration
from onnx_jax.files.sources import whole_message
from onnx_jax.loading import load
from onnx_jax.model import Model


@jax.enable_x64(True)
def run(request: Request, path: Path | None) -> None:
    model = _load(request)
    call = _caller(model, feeds(model, request), request)
    with working("Compiling and running"):
        result = jax.block_until_ready(call())
    names = [info.name for info in model.outputs]
    outputs = dict(zip(names, [result] if len(names) == 1 else result))
    if path:
        files = list(map(str, results.write_outputs(outputs, path)))
        _report(request, {"files": files}, "\n".join(f"Wrote {file}" for file in files))
    elif request.json:
        show_json({name: results.as_data(value) for name, value in outputs.items()})
    else:
        results.show_outputs(outputs)


def inspect(request: Request, nodes: bool, html: Path | None) -> bool:
    with _reading(request):
        summary = survey(request.source)
        if html:
            html.write_text(standalone_page(summary), encoding="utf-8")
    _report(request, summary.as_data(nodes), summary.report(nodes))
    return not summary.missing


@jax.enable_x64(True)
def compare(request: Request, rtol: float | None, atol: float) -> bool:
    model = _load(request)
    inputs = feeds(model, request)
    with working("Running both runtimes"):
        file = whole_message(request.source)
        found = comparison.compare_loaded(model, *file, inputs, rtol, atol, _key(model, request))
    _report(request, {"ok": found.ok, **asdict(found)}, repr(found))
    return found.ok


@jax.enable_x64(True)
def bench(request: Request, seconds: float, with_onnx_runtime: bool, with_profile: bool) -> None:
    jax.devices()  # Starting the backend is no part of loading.
    start = time.perf_counter()
    model = _load(request)
    times = {"load": time.perf_counter() - start}
    inputs = feeds(model, request)
    call = _caller(model, inputs, request)
    with working("Compiling"):
        times["first_call"] = timed(call)
    with working("Timing"):
        times["call"] = median_time(call, seconds)
        profile = with_profile and model.profile(inputs, rng=_key(model, request))
        if with_onnx_runtime:
            reference = onnx_runtime.session(*whole_message(request.source), optimize=True)
            times["onnxruntime_call"] = median_time(lambda: reference(inputs), seconds)
    device = jax.devices()[0].device_kind
    data: dict[str, Any] = {"device": device, "seconds": times}
    rows = [(name.replace("_", " "), duration(value)) for name, value in times.items()]
    text = columns([("device", device), *rows])
    if profile:
        data["profile"] = [asdict(cost) for cost in profile.nodes]
        text += f"\n\n{profile!r}"
    _report(request, data, text)


def export(
    request: Request,
    path: Path | None,
    platforms: list[str] | None,
    constraints: list[str],
    gradients: int,
    x64: bool,
) -> None:
    path = path or Path(Path(request.source).stem + ".jax")
    model = _load(request)
    weights, blueprint = model.bind(read_inputs(model, request.inputs or [])).tree_flatten()
    blueprint = replace(blueprint, inputs=tuple(sized(blueprint.inputs, request, {})))
    model = Model.tree_unflatten(blueprint, weights)
    with working("Exporting"), jax.enable_x64(x64):
        exported = model.export(platforms=platforms, constraints=constraints)
        try:
            size = path.write_bytes(exported.serialize(vjp_order=gradients))
        except (ValueError, NotImplementedError) as error:
            raise InputError(
                f"{error}\nFor a file with no gradient, pass --gradients 0."
            ) from error
    inputs = {info.name: x.str_short() for info, x in zip(model.inputs, exported.in_avals)}
    data = {"file": str(path), "bytes": size, "platforms": exported.platforms, "inputs": inputs}
    heading = f"Wrote {path} ({counted(size, 'byte')}) for {', '.join(exported.platforms)}"
    _report(request, data, f"{heading}\n{columns(('input', *row) for row in inputs.items())}")


def _reading(request: Request) -> AbstractContextManager[None]:
    """The Hub's client draws bars of its own for a download."""
    return nullcontext() if request.source.startswith("hf://") else working("Loading")


def _load(request: Request) -> Model:
    with _reading(request):
        return load(
            request.source,
            outputs=request.values,
            precision=request.precision,
            optimize=request.optimize,
        )


def _key(model: Model, request: Request) -> jax.Array | None:
    return jax.random.key(request.seed) if model._blueprint.needs_rng else None


def _caller(model: Model, inputs: dict[str, Any], request: Request) -> Callable[[], Any]:
    rng = _key(model, request)
    return lambda: model(inputs, rng=rng)


def _report(request: Request, data: Any, text: str) -> None:
    if request.json:
        show_json(data)
    else:
        show(text)
