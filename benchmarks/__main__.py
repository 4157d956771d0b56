"""Times onnx_jax beside other runtimes on the models of `python -m models.fetch`.

A ratio is the row's time over that of onnx_jax, so above 1 onnx_jax is faster. An error is
relative to the largest float32 output of ONNX Runtime (of PyTorch, on a GPU).
"""

import argparse
import json
import os
import sys
from pathlib import Path

from benchmarks import gradients, inference, overhead, scaling, speech, tokens
from benchmarks.case import Case, Row
from benchmarks.report import noting_failure, table
from benchmarks.runtimes import PEERS
from models.zoo import select

MODES = {
    "inference": inference,
    "gradients": gradients,
    "speech": speech,
    "tokens": tokens,
    "overhead": overhead,
    "scaling": scaling,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="models; wildcards work (default: a few that suit the mode)")
    add("--mode", choices=MODES, default="inference")
    add("--peers", nargs="*", choices=PEERS, help="default: onnxruntime, or torch.compile on a GPU")
    add("--jit", action="store_true", help="also time jax.jit(model)")
    add("--batch", nargs="+", type=int, help="default: 1, or 10,000 rows for tree ensembles")
    add("--length", type=int, default=128, help="tokens in a sequence (default: 128)")
    add("--precision", choices=["float32", "tensorfloat32", "bfloat16"], default="float32")
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--inline", action="store_true", help="time with JAX's CPU dispatch made synchronous")
    add("--seconds", type=float, default=2, help="timing for each case (default: 2)")
    add("--quick", action="store_true", help="skip first result, new shape and peak memory")
    add("--json", type=Path, metavar="FILE", help="also write the rows there")
    arguments = parser.parse_args()
    try:
        defaults = getattr(MODES[arguments.mode], "DEFAULT_MODELS", [])
        arguments.entries = select(arguments.names or defaults)
    except ValueError as error:
        parser.error(str(error))
    if arguments.peers is None:
        arguments.peers = ["torch.compile" if arguments.device == "gpu" else "onnxruntime"]
    if arguments.jit:
        arguments.peers.append("jit")
    return arguments


def cases(arguments: argparse.Namespace) -> list[Case]:
    shared = ("length", "precision", "device", "seconds")
    settings = {name: getattr(arguments, name) for name in shared}
    return [
        Case(entry.name, batch, peers=tuple(arguments.peers), fresh=not arguments.quick, **settings)
        for entry in arguments.entries
        for batch in arguments.batch or [entry.usual_batch]
    ]


def rows_of(case: Case, mode: str) -> list[Row]:
    print(f"{case.name}, batch {case.batch}", file=sys.stderr)
    label: Row = {"model": case.name, "batch": case.batch}
    with noting_failure(label):
        case.entry.fetch()
        return [label | row for row in MODES[mode].measure(case)]
    return [label]


def main() -> None:
    arguments = parse_arguments()
    os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
    if arguments.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The GPU is shared with peers.

    if arguments.inline:
        import jax

        jax.config.update("jax_cpu_enable_async_dispatch", False)

    if arguments.mode == "scaling":
        rows = scaling.measure()
    else:
        rows = [row for case in cases(arguments) for row in rows_of(case, arguments.mode)]
    print(table(rows))
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
    sys.exit(any("failure" in row for row in rows))


if __name__ == "__main__":
    main()
