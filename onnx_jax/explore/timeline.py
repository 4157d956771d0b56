"""The time of each instruction of a compiled program, from XLA's own profiler."""

import re
import statistics
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import jax

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_OP_NAME = re.compile(r'op_name="((?:[^"\\]|\\.)*)"')
_REFERENCE = re.compile(r"%([\w.-]+)")


def origins(hlo: str) -> dict[str, list[str]]:
    """For each instruction of the entry computation, the JAX operations that it stands for.

    Each is a name stack that ends in a primitive. The instruction's own is first, and those fused
    into it follow. A loop counts as one instruction.
    """
    computations = {name: body for _, name, body in _COMPUTATION.findall(hlo)}
    [entry] = (match[3] for match in _COMPUTATION.finditer(hlo) if match[1])
    found: dict[str, list[str]] = {}
    for line in reversed(entry.splitlines()):
        name, *references = _REFERENCE.findall(line.partition(", metadata=")[0])
        fused = (computations.get(each, "") for each in references if " fusion(" in line)
        if own := _OP_NAME.findall("".join((line, *fused))):
            found[name] = [each.encode().decode("unicode_escape") for each in dict.fromkeys(own)]
        # A copy or a transpose that XLA made up is charged to its reader.
        found.update(dict.fromkeys(references, found.setdefault(name, [""])))
    return found


def instruction_times(
    run: Callable[[], Any], instructions: Collection[str], repeats: int
) -> dict[str, float]:
    """The seconds that each instruction takes in a typical call."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    jax.block_until_ready(run())
    samples: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder, profiler_options=options):
                jax.block_until_ready(run())
            [file] = Path(folder).rglob("*.xplane.pb")
            data = jax.profiler.ProfileData.from_serialized_xspace(file.read_bytes())
        spans: defaultdict[str, list[float]] = defaultdict(list)
        for name, event in _events(data):
            if name in instructions:
                spans[name] += event.start_ns, event.start_ns + event.duration_ns
        for name, times in spans.items():
            samples[name].append((max(times) - min(times)) * 1e-9)
    return {name: statistics.median(times) for name, times in samples.items()}


def _events(data: Any) -> Iterator[tuple[str, Any]]:
    """On a CPU, work that is spread over threads ends with an event of its own."""
    devices = [plane for plane in data.planes if plane.name.startswith("/device:")]
    for line in (line for plane in devices or data.planes for line in plane.lines):
        for event in line.events:
            yield _instruction(event) if devices else event.name.removeprefix("end: "), event


def _instruction(event: Any) -> str:
    """A device's events are named after their kernels."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # From jaxlib.
        return dict(event.stats).get("hlo_op", "")
