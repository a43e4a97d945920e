"""Runs a job in a subprocess, one round for each request.

Only the standard library is imported here, as both environments run this file.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

Results = Iterator[dict[str, Any]]
CPU_COUNT = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
_WARMUP_STEPS = 2


@dataclass(frozen=True)
class WorkerLauncher:
    python: Path
    module: str
    working_directory: Path

    def start_process(self, *arguments: str) -> subprocess.Popen[str]:
        """Start Python with `arguments`, offline, with stderr redirected to `self.log_path`."""
        environment = {
            "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "YOLO_VERBOSE": "false",
            "YOLO_CONFIG_DIR": str(self.working_directory),
            "ORT_DISABLE_TELEMETRY": "1",
            "OPENVINO_TELEMETRY_OPTOUT": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "CUDA_VISIBLE_DEVICES": "",
            # Ultralytics would set this to 1.
            "OMP_NUM_THREADS": str(CPU_COUNT),
        }
        with self.log_path.open("a") as log:
            return subprocess.Popen(
                [self.python.absolute(), *arguments],
                cwd=self.working_directory,
                env=os.environ | environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    @property
    def log_path(self) -> Path:
        return self.working_directory / f"{self.module}.log"

    def read_line(self, process: subprocess.Popen[str]) -> str:
        assert process.stdout
        if not (line := process.stdout.readline()):
            sys.exit(f"{self.module} stopped:\n{self.log_path.read_text()[-3000:]}")
        return line

    @contextmanager
    def start_job(self, name: str, /, **settings: Any) -> Iterator[Callable[[], dict[str, Any]]]:
        """Start the job `name`, and yield a function that runs its next round."""
        job_arguments = name, json.dumps(settings, default=str)
        with self.start_process("-m", f"peer_workers.{self.module}", *job_arguments) as process:
            # Wait for its imports, which would compete with the other worker's first round.
            self.read_line(process)

            def run_round() -> dict[str, Any]:
                print(file=process.stdin, flush=True)
                return json.loads(self.read_line(process))

            yield run_round

    def run_once(self, name: str, /, **settings: Any) -> dict[str, Any]:
        with self.start_job(name, **settings) as run_round:
            return run_round()


def serve_jobs(*jobs: Callable[..., Results]) -> None:
    """The subprocess side of `WorkerLauncher.start_job`."""
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Keeps library output out of the responses.
    job = next(job for job in jobs if job.__name__ == sys.argv[1])
    rounds = job(**json.loads(sys.argv[2]))
    print("ready", file=responses, flush=True)
    for _ in sys.stdin:
        print(json.dumps(next(rounds), default=str), file=responses, flush=True)


def measure_rounds(work: Callable[[], int]) -> Results:
    """Yield the seconds per item of each call to `work`, which returns its item count."""
    while True:
        start = time.perf_counter()
        item_count = work()
        yield {"seconds": (time.perf_counter() - start) / item_count}


class _MeasurementCompleteError(Exception):
    pass


def measure_training_steps(
    train: Callable[[Callable[..., None]], object], step_count: int, batch_size: int
) -> Results:
    """Yield the seconds per image. `train` must call its argument before each step.

    The median excludes startup, validation and checkpoints.
    """
    timestamps: list[float] = []

    def record_step(*_: object) -> None:
        timestamps.append(time.perf_counter())
        if len(timestamps) > _WARMUP_STEPS + step_count:
            raise _MeasurementCompleteError

    while True:
        timestamps.clear()
        with suppress(_MeasurementCompleteError):
            train(record_step)
        durations = [end - start for start, end in pairwise(timestamps[_WARMUP_STEPS:])]
        yield {"seconds": statistics.median(durations) / batch_size}
