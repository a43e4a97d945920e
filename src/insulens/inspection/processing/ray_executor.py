"""Inference on a Ray cluster. Photos and the model are sent as bytes, so no disk is shared."""

import logging
import socket
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray

from insulens.inspection.processing.worker import (
    Job,
    WorkerResult,
    build_error_result,
    process_frame,
)
from insulens.media.photos import open_photo
from insulens.runtime.detector import Detector
from insulens.system.errors import InsulensError, UnreadableError
from insulens.system.parallel import map_parallel

_MAX_RETRIES = 5
"""How often a task is retried after its worker process or node dies."""
_CONNECT_TIMEOUT_SECONDS = 10
_detector_cache: dict[str, Detector] = {}
"""In a worker process: the current detector, keyed by its id in Ray's object store."""


@contextmanager
def connect_to_cluster(address: str) -> Iterator[None]:
    """Connect to the running cluster at `address`: HOST:PORT, ray://HOST:PORT or auto.

    This never starts a cluster, because a Ray head node queries cloud metadata addresses.
    """
    if ray.is_initialized():
        yield
        return
    try:
        if address != "auto":
            # `ray.init` retries an unreachable address for several minutes.
            url = urlsplit(address if "://" in address else f"//{address}")
            if not url.hostname or not url.port:
                raise ValueError("expected HOST:PORT or auto")
            socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InsulensError(
            f"cannot connect to a Ray cluster at {address!r} ({str(error).splitlines()[0]}): "
            "on a node of the cluster, use the address that `ray start --head` printed; on any "
            "other computer, use ray://HOST:10001"
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


def execute_on_cluster(detector: Detector, jobs: Iterable[Job]) -> Iterator[WorkerResult]:
    """The `Executor` that uses Ray. About two tasks are pending for each CPU of the cluster."""
    remote_function = ray.remote(num_cpus=1, max_retries=_MAX_RETRIES)(_run_task)
    # Ray does not resolve a reference inside a list, so each worker deserializes the detector once.
    detector_references = [ray.put(detector.with_thread_count(1))]
    pending_tasks: deque[tuple[Job, Any]] = deque()
    try:
        for job in map_parallel(_load_file_content, jobs):
            pending_tasks.append((job, remote_function.remote(detector_references, job)))
            while len(pending_tasks) > 2 * ray.cluster_resources().get("CPU", 0) + 1:
                yield _wait_for_result(*pending_tasks.popleft())
        while pending_tasks:
            yield _wait_for_result(*pending_tasks.popleft())
    except ray.exceptions.RayError as error:
        raise InsulensError(
            f"the Ray cluster failed ({str(error).strip().splitlines()[-1]}): check that every "
            "node has this version of insulens, then run the same command again to resume"
        ) from error


def _wait_for_result(job: Job, task: Any) -> WorkerResult:
    try:
        return ray.get(task)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
        return build_error_result(job, "each Ray worker that processed it crashed or lacked memory")


def _load_file_content(job: Job) -> Job:
    """Return a copy of `job` without a `Path`, which another operating system cannot unpickle."""
    input_frame, header = job
    if input_frame.video_frame or input_frame.error:
        return Job(replace(input_frame, source=b""), header)
    path = Path(str(input_frame.source))
    try:
        with open_photo(path):
            return Job(replace(input_frame, source=path.read_bytes()), header)
    except UnreadableError as error:
        return Job(replace(input_frame, source=b"", error=str(error)), header)


def _run_task(detector_references: list[Any], job: Job) -> WorkerResult:
    (reference,) = detector_references
    if (cache_key := reference.hex()) not in _detector_cache:
        _detector_cache.clear()
        _detector_cache[cache_key] = ray.get(reference)
    return process_frame(_detector_cache[cache_key], job)
