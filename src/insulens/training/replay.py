"""Data echoing (Choi et al. 2019): earlier batches keep a GPU busy while the CPU prepares one."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_BUFFER_BYTES = 2**30
_TRANSPOSE_PROBABILITY = 0.25
"""Under a half, because most photos are upright."""
_MAX_LOG_GAMMA, _MAX_CHANNEL_LOG_GAMMA = 0.2, 0.08


class TensorBatch(NamedTuple):
    """The fields of `data.augmentation.batches.Batch`, as tensors."""

    canvases: Tensor
    boxes: Tensor
    class_ids: Tensor
    is_ignored: Tensor


def replay_batches(
    batches: Iterable[Iterable[Tensor]], replay_count: int, device: torch.device, seed: int
) -> Iterator[TensorBatch]:
    """Yield each of `batches` on `device`, and then `replay_count` transformed recent batches."""
    rng, buffer = np.random.default_rng(seed), deque[TensorBatch]()
    generator = torch.Generator(device).manual_seed(seed)
    for tensors in batches:
        batch = TensorBatch(*(tensor.to(device, non_blocking=True) for tensor in tensors))
        yield batch
        if not replay_count:
            continue
        buffer.append(batch)
        if (len(buffer) - 1) * batch.canvases.nbytes >= _BUFFER_BYTES:
            buffer.popleft()
        for index in rng.integers(len(buffer), size=replay_count):
            replayed = _transform_geometry(buffer[index], rng)
            yield replayed._replace(canvases=_transform_colors(replayed.canvases, generator))


def _transform_geometry(batch: TensorBatch, rng: np.random.Generator) -> TensorBatch:
    """Apply a random symmetry of the square to all canvases and boxes of `batch`."""
    canvases, side = batch.canvases, batch.canvases.shape[1]
    x1, y1, x2, y2 = batch.boxes.unbind(2)
    if rng.random() < 0.5:
        canvases, x1, x2 = canvases.flip(2), side - x2, side - x1
    if rng.random() < 0.5:
        canvases, y1, y2 = canvases.flip(1), side - y2, side - y1
    if rng.random() < _TRANSPOSE_PROBABILITY:
        canvases, (x1, y1, x2, y2) = canvases.transpose(1, 2).contiguous(), (y1, x1, y2, x2)
    return batch._replace(canvases=canvases, boxes=torch.stack([x1, y1, x2, y2], 2))


def _transform_colors(canvases: Tensor, generator: torch.Generator) -> Tensor:
    """Apply a random gamma to each canvas and channel, which preserves black and white."""
    noise = torch.rand(len(canvases), 1, 1, 4, generator=generator, device=canvases.device) * 2 - 1
    gammas = (_MAX_LOG_GAMMA * noise[..., :1] + _MAX_CHANNEL_LOG_GAMMA * noise[..., 1:]).exp()
    return ((canvases / 255) ** gammas * 255).round().byte()
