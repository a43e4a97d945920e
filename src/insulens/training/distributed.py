"""Process setup for training: the device, thread counts and the `torchrun` process group."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import cv2
import torch
from torch import distributed

from insulens.system.errors import InsulensError
from insulens.system.parallel import get_cpu_count

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
"""Parameter numbers of glibc's `mallopt`."""


@dataclass(frozen=True)
class DistributedContext:
    """The device and rank of this process. Without `torchrun`, `world_size` is 1."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    cpu_count: int = 1
    """The machine's CPU count divided by its number of training processes."""

    @property
    def is_main_process(self) -> bool:
        """True on rank 0, the only rank that validates and writes files."""
        return self.rank == 0

    def broadcast_value[T](self, value: T) -> T:
        """Broadcast `value` from rank 0 and return it on every rank.

        All ranks must call this method. If `world_size` is 1, return `value` unchanged.
        """
        if self.world_size == 1:
            return value
        objects = [value]
        distributed.broadcast_object_list(objects, device=torch.device("cpu"))
        return objects[0]


@contextmanager
def initialize_distributed(device_name: str | None) -> Iterator[DistributedContext]:
    """Select the device, limit thread counts and, under `torchrun`, join the process group.

    On exit, the thread counts are restored and the process group is destroyed.

    Args:
        device_name: "cpu", "cuda" or "cuda:N". None selects CUDA if it is available.
    """
    device = _select_device(device_name or ("cuda" if torch.cuda.is_available() else "cpu"))
    cpu_count = max(get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    torch_thread_count, opencv_thread_count = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(min(cpu_count, torch_thread_count))
    # OpenCV's thread pool would contend with torch's for the same cores.
    cv2.setNumThreads(0)
    is_distributed = int(os.environ.get("WORLD_SIZE", 1)) > 1
    try:
        if not is_distributed:
            yield DistributedContext(device, cpu_count=cpu_count)
            return
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        # The other ranks block while rank 0 validates, which is slow on a large dataset.
        distributed.init_process_group(backend, timeout=timedelta(hours=6))
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
        yield DistributedContext(device, rank, world_size, cpu_count)
    finally:
        torch.set_num_threads(torch_thread_count)
        cv2.setNumThreads(opencv_thread_count)
        if is_distributed and distributed.is_initialized():
            distributed.destroy_process_group()


def configure_allocator() -> None:
    """Make glibc retain freed memory, which avoids page faults in every training step.

    The setting is process-wide and is not restored, so only entry points call this function.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _select_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    device_type, _, index_text = name.partition(":")
    if device_type != "cuda" or not (index_text or "0").isdecimal():
        raise InsulensError(f"unsupported training device {name!r}: use cpu, cuda or cuda:N")
    index = int(index_text or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise InsulensError(f"torch finds no GPU cuda:{index}: use --device cpu")
    device = torch.device("cuda", index)
    torch.cuda.set_device(device)
    return device
