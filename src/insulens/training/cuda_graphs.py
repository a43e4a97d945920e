"""CUDA graphs, which replay a training step's thousands of kernels in one launch.

These networks are so small that launching the kernels from Python takes longer than running them.
Unlike `torch.compile`, a graph needs no compiler, so it starts at once and works on Windows.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_WARMUP_CALL_COUNT = 2
"""Eager calls before a capture. They allocate the gradients and select the cuDNN algorithms."""


class _Capture[Output](NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Output


class GraphedFunction[Output]:
    """Calls `function` through one CUDA graph for each combination of input shapes.

    `function` must not synchronize with the host, and every tensor that it reads or updates, other
    than its arguments, must keep its address. The result is valid until the next call.
    """

    def __init__(self, function: Callable[..., Output]) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._call_counts: Counter[tuple[torch.Size, ...]] = Counter()
        self._captures: dict[tuple[torch.Size, ...], _Capture[Output]] = {}

    def __call__(self, *inputs: Tensor) -> Output:
        shapes = tuple(tensor.shape for tensor in inputs)
        self._call_counts[shapes] += 1
        if self._call_counts[shapes] <= _WARMUP_CALL_COUNT:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                output = self._function(*inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return output
        if shapes not in self._captures:
            self._captures[shapes] = self._capture_graph([tensor.clone() for tensor in inputs])
        capture = self._captures[shapes]
        torch._foreach_copy_(capture.inputs, inputs)
        capture.graph.replay()
        return capture.output

    def _capture_graph(self, inputs: list[Tensor]) -> _Capture[Output]:
        graph = torch.cuda.CUDAGraph()
        # The data loader's thread pins memory meanwhile, which the default mode would reject.
        with torch.cuda.graph(
            graph, self._memory_pool, self._stream, capture_error_mode="thread_local"
        ):
            output = self._function(*inputs)
        return _Capture(graph, inputs, output)
