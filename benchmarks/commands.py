"""Times a whole command, as a user would run it."""

import os
import pathlib
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def timed(program: str, *arguments: str) -> Cost:
    """Runs one of t2rl's commands, and stops the benchmark if it fails."""
    command = [pathlib.Path(sys.executable).with_name(program), *arguments]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{program} {' '.join(arguments)} failed.")
    # Linux counts ru_maxrss in kibibytes.
    gigabytes = usage.ru_maxrss * 1024 / 1e9
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, gigabytes)
