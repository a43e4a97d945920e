import math

import pytest

from insulens.config.presets import PRESETS
from insulens.training.optimizers import get_accumulation_steps
from insulens.training.scheduler import TrainingScheduler


def test_csram_schedule_unfreezes_at_epoch_50_with_cosine_decay():
    recipe = PRESETS["csram-yolo"]
    scheduler = TrainingScheduler(recipe, 1000, has_pretrained_backbone=True)
    before, after = scheduler.get_progress(49_999, 0), scheduler.get_progress(50_000, 0)
    assert (scheduler.is_backbone_frozen(before), scheduler.get_batch_size(before)) == (True, 16)
    assert (scheduler.is_backbone_frozen(after), scheduler.get_batch_size(after)) == (False, 8)
    assert [get_accumulation_steps(recipe.schedule, size) for size in (16, 8)] == [4, 8]
    expected_factor = 0.01 + 0.99 * (1 + math.cos(math.pi / 6)) / 2
    assert scheduler.get_lr_factor(after) == pytest.approx(expected_factor)
    assert not TrainingScheduler(recipe, 1000, has_pretrained_backbone=False).is_backbone_frozen(0)


@pytest.mark.parametrize(
    ("epoch", "lr_factor", "warmup", "annealing", "is_mosaic_disabled"),
    [
        (0, 1, 0, 0, False),
        (1.5, 0.9967, 0.5, 0.15, False),
        (289, 0.0463, 1, 1, False),
        (291, 0.0397, 1, 1, True),
    ],
)
def test_lid_schedule_matches_paper(epoch, lr_factor, warmup, annealing, is_mosaic_disabled):
    scheduler, sample_count = TrainingScheduler(PRESETS["lid-yolo"], 1000, False), int(epoch * 1000)
    progress = scheduler.get_progress(sample_count, 0)
    assert scheduler.get_lr_factor(progress) == pytest.approx(lr_factor)
    assert scheduler.get_warmup_progress(sample_count, progress) == pytest.approx(warmup)
    assert scheduler.get_annealing_progress(sample_count, progress) == pytest.approx(annealing)
    assert scheduler.is_mosaic_disabled(sample_count, progress) == is_mosaic_disabled
