"""JAX fixes its devices when it starts, so these tests run in processes of their own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


def run_together(*environments):
    tests = Path(__file__).with_name("on_several_devices.py")
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", tests]
    base = os.environ | {"JAX_PLATFORMS": "cpu"}
    processes = [subprocess.Popen(command, env=base | each) for each in environments]
    try:
        assert not any(process.wait(timeout=300) for process in processes)
    finally:
        for process in processes:
            process.kill()


def test_on_four_devices():
    run_together({"JAX_NUM_CPU_DEVICES": "4"})


@pytest.mark.large
def test_across_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {"JAX_NUM_CPU_DEVICES": "2", "COORDINATOR": address}
    run_together(*(shared | {"RANK": rank} for rank in "01"))
