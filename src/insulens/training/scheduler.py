"""The learning rate, warm-up, batch size and augmentation phase as functions of progress."""

import math
from dataclasses import dataclass

from insulens.config.recipe import Recipe


@dataclass(frozen=True)
class TrainingScheduler:
    """A stateless view of `recipe.schedule`.

    In all methods, `sample_count` is the number of canvases processed so far, and `progress` is the
    result of `get_progress`.
    """

    recipe: Recipe
    epoch_size: int
    """The number of canvases per epoch, which is the number of training photos."""
    has_pretrained_backbone: bool

    def get_progress(
        self, sample_count: int, elapsed_seconds: float, reserved_seconds: float = 0
    ) -> float:
        """Return the completed fraction of the epochs, or of `schedule.minutes` if it is set.

        `reserved_seconds`, the time for the final validation and the export, is subtracted from
        the time budget, up to half of it.
        """
        schedule = self.recipe.schedule
        if schedule.minutes is None:
            return sample_count / (schedule.epochs * self.epoch_size)
        budget_seconds = schedule.minutes * 60
        return elapsed_seconds / (budget_seconds - min(reserved_seconds, budget_seconds / 2))

    def get_lr_factor(self, progress: float) -> float:
        """Return the learning rate as a multiple of its peak value."""
        schedule = self.recipe.schedule
        if schedule.minutes is None:
            progress = math.floor(progress * schedule.epochs + 1e-9) / schedule.epochs
        is_linear = schedule.lr_curve == "linear"
        decay_factor = 1 - progress if is_linear else (1 + math.cos(math.pi * progress)) / 2
        return schedule.final_lr_factor + (1 - schedule.final_lr_factor) * decay_factor

    def get_warmup_progress(self, sample_count: int, progress: float) -> float:
        """Return 0 to 1 over `schedule.warmup_epochs`, or over a fifth of the run if shorter."""
        return self._compute_ramp(sample_count, progress, self.recipe.schedule.warmup_epochs, 1 / 5)

    def get_annealing_progress(self, sample_count: int, progress: float) -> float:
        """Return 0 to 1 over the temperature annealing of the dynamic convolutions' routers."""
        return self._compute_ramp(sample_count, progress, 10, 1 / 3)

    def is_backbone_frozen(self, progress: float) -> bool:
        return self.has_pretrained_backbone and progress < self.recipe.schedule.frozen_fraction

    def get_batch_size(self, progress: float) -> int:
        """Return the batch size, summed over all ranks."""
        schedule = self.recipe.schedule
        is_frozen = self.is_backbone_frozen(progress)
        return schedule.frozen_batch_size if is_frozen else schedule.batch_size

    def is_mosaic_disabled(self, sample_count: int, progress: float) -> bool:
        """Return True in the last `no_mosaic_epochs` epochs, but never in the run's first half."""
        if progress < 0.5:
            return False
        remaining_count = sample_count * (1 - progress) / progress
        return remaining_count <= self.recipe.augmentation.no_mosaic_epochs * self.epoch_size

    def _compute_ramp(
        self, sample_count: int, progress: float, epoch_count: float, max_fraction: float
    ) -> float:
        if not epoch_count:
            return 1
        return min(max(sample_count / (epoch_count * self.epoch_size), progress / max_fraction), 1)
