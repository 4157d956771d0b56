"""Downloads or exports real models into ~/.cache/onnx_jax/models, or into $ONNX_JAX_MODELS."""

import argparse
import os
import sys

from models.zoo import select


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.fetch", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="wildcards work (default: all)")
    parser.add_argument("--list", action="store_true", help="say which exist and make nothing")
    arguments = parser.parse_args()
    try:
        entries = select(arguments.names)
    except ValueError as error:
        parser.error(str(error))

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    failures = []
    for entry in entries:
        try:
            path = entry.path if arguments.list else entry.fetch()
            print(f"{entry.name:40} {path if path.exists() else 'missing'}", flush=True)
        except Exception as error:  # One model that can't be had shouldn't cost the others.
            failures.append(f"{entry.name}: {type(error).__name__}: {error}")
    if failures:
        sys.exit("\n".join(["These could not be made:", *failures]))


if __name__ == "__main__":
    main()
