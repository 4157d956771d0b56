"""The `onnx-jax` command. Only a command that runs imports JAX, so `--help` is quick."""

import sys

from onnx_jax.cli.commands import app


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="onnx-jax")
