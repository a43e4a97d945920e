"""Thread and process pools, sized to the CPUs available to this process."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path

_PENDING_ITEMS_PER_THREAD = 3
_MAX_PROCESS_COUNT = 8


def get_cpu_count() -> int:
    """Return the number of CPUs allowed by the process affinity and the container quota."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cpu_count or 1, read_cpu_quota() or cpu_count or 1)


@cache
def read_cpu_quota(cgroup_root: Path = Path("/sys/fs/cgroup")) -> int | None:
    """Return the cgroup v2 or v1 CPU limit, rounded up to whole CPUs, or None if unlimited."""
    for filenames in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if (cgroup_root / filenames[0]).exists():
            quota, period = " ".join((cgroup_root / name).read_text() for name in filenames).split()
            return None if quota in ("max", "-1") else math.ceil(int(quota) / int(period))
    return None


def create_thread_pool(thread_count: int | None = None) -> ThreadPoolExecutor:
    """Create a pool of `thread_count` threads, by default one per CPU.

    Threads run in parallel because the decoders, OpenCV and the inference runtimes release the GIL.
    """
    return ThreadPoolExecutor(thread_count or get_cpu_count())


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Result]:
    """Apply `function` to `items` in a thread pool and yield the results in input order.

    At most `3 * thread_count + 1` items are pending, so memory use does not depend on the length
    of `items`. `thread_count` defaults to the CPU count; pass 1 when calling from a worker thread.
    """
    thread_count = thread_count or get_cpu_count()
    pool = create_thread_pool(thread_count)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _PENDING_ITEMS_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_processes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_process_count: int
) -> list[Result]:
    """Apply `function`, which holds the GIL, to `items` in up to `max_process_count` processes."""
    process_count = min(max_process_count, get_cpu_count(), _MAX_PROCESS_COUNT)
    if process_count < 2:
        return list(map(function, items))
    # Unlike `multiprocessing`, loky does not rerun a caller's script that has no `__main__` guard.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(process_count, env={"OPENBLAS_NUM_THREADS": "1"})
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(kill_workers=True)
