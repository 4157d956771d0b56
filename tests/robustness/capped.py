"""Runs a module in a process of its own, under a memory cap, so that a crash is only a result."""

import os
import resource
import subprocess
import sys
from pathlib import Path

MEMORY_CAP = 4 * 2**30


def start(module, *arguments, **options):
    # The cap is on address space, of which each of malloc's arenas reserves much and uses little.
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "MALLOC_ARENA_MAX": "2"}
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )


def cap_memory():
    """Called in the new process. XLA reserves stacks for every core, so it gets two."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def status_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def peak_bytes():
    """Of this program alone: `ru_maxrss` starts from the parent's."""
    return status_bytes("VmHWM")
