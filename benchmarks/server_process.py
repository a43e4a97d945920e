"""Runs an insulens server in a subprocess, for a benchmark."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

INSULENS_COMMAND = [sys.executable, "-m", "insulens"]


@dataclass
class ServerProcess:
    """The resource usage is set when the server has exited."""

    address: str
    """HOST:PORT"""
    peak_megabytes: float = 0
    cpu_seconds: float = 0


@contextmanager
def run_server_process(*arguments: str) -> Iterator[ServerProcess]:
    """Run `insulens *arguments` on a free port."""
    command = [*INSULENS_COMMAND, *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        first_line = process.stderr.readline()
        if not (match := re.search(r"http://([\d.:]+)", first_line)):
            process.terminate()
            sys.exit(first_line)
        server = ServerProcess(match[1])
        try:
            yield server
        finally:
            process.terminate()
            print(process.stderr.read(), end="", file=sys.stderr)
        usage = os.wait4(process.pid, 0)[2]
        server.peak_megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        server.cpu_seconds = usage.ru_utime + usage.ru_stime
