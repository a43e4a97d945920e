"""Collation of canvases into the arrays of one training step."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from insulens.config.recipe import AugmentationConfig
from insulens.core.model_card import Role
from insulens.data.augmentation.closeups import CloseupSampler
from insulens.data.augmentation.image_cache import ImageCache
from insulens.data.augmentation.mosaic import MosaicSampler
from insulens.data.augmentation.scene_cache import Shard
from insulens.data.sample import Sample
from insulens.system.parallel import map_parallel

CACHE_BYTES = 2 * 2**30


class BatchSpec(NamedTuple):
    """Identifies the `size` canvases from `start_index`."""

    start_index: int
    size: int
    mosaic_disabled: bool = False
    shard: Shard = Shard()


class Batch(NamedTuple):
    """N canvases, each padded to G targets."""

    canvases: NDArray[np.uint8]
    """N×S×S×3 RGB."""
    boxes: NDArray[np.float32]
    """N×G×4 in canvas pixels."""
    class_ids: NDArray[np.int64]
    """N×G class indices; -1 for padding."""
    is_ignored: NDArray[np.bool_]
    """N×G; see `Targets`."""


class BatchDataset:
    """Maps a `BatchSpec` to a `Batch` deterministically, so resuming needs no random state."""

    def __init__(
        self,
        samples: Sequence[Sample],
        roles: Mapping[str, Role],
        config: AugmentationConfig,
        seed: int,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self.seed, self.cache = seed, ImageCache(cache_bytes)
        self.class_ids = {name: index for index, name in enumerate(roles)}
        self.sampler = (
            MosaicSampler(samples, config, self.cache, seed)
            if config.kind == "mosaic"
            else CloseupSampler(samples, roles, config, self.cache, seed)
        )

    def fill_cache(self, thread_count: int) -> None:
        """Decode photos until the cache is full, so that forked workers share their pixels."""
        for _ in map_parallel(self.sampler.load_image, self.sampler.samples, thread_count):
            if self.cache.is_full:
                return

    def __getitem__(self, spec: BatchSpec) -> Batch:
        examples = []
        for index in range(spec.start_index, spec.start_index + spec.size):
            rng = np.random.default_rng([self.seed, index])
            if isinstance(self.sampler, MosaicSampler):
                examples.append(self.sampler.sample_canvas(index, rng, spec.mosaic_disabled))
            else:
                examples.append(self.sampler.sample_canvas(index, rng, spec.shard))
        shape = spec.size, max(1, *(len(targets) for _, targets in examples))
        boxes = np.zeros((*shape, 4), np.float32)
        class_ids, is_ignored = np.full(shape, -1, np.int64), np.zeros(shape, bool)
        for row, (_, targets) in enumerate(examples):
            boxes[row, : len(targets)] = targets.boxes
            class_ids[row, : len(targets)] = [self.class_ids[name] for name in targets.labels]
            is_ignored[row, : len(targets)] = targets.is_ignored
        return Batch(np.stack([canvas for canvas, _ in examples]), boxes, class_ids, is_ignored)
