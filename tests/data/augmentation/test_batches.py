from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from insulens.config.recipe import AugmentationConfig
from insulens.core.model_card import assign_roles
from insulens.data.augmentation.batches import BatchDataset, BatchSpec
from insulens.data.augmentation.closeups import sample_cells
from insulens.data.augmentation.color import apply_camera_variation
from insulens.data.sample import Sample

ROLES = assign_roles(["insulator", "red", "blue"])
NO_COLOR_JITTER = {"size": 128, "hue": 0, "saturation": 0, "value": 0}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A green string on black, with a red or a blue mark, in photos of several shapes."""
    directory, samples = tmp_path_factory.mktemp("photos"), []
    for index, (width, height) in enumerate([(320, 200), (200, 320), (640, 360), (256, 256)]):
        pixels = np.zeros((height, width, 3), np.uint8)
        boxes = np.array([[20, 60, 190, 110], [40 + 20 * index, 70, 70 + 20 * index, 100]])
        label = "red" if index else "blue"
        for (x1, y1, x2, y2), channel in zip(boxes, (1, 0 if index else 2), strict=True):
            pixels[y1:y2, x1:x2] = 255 * np.eye(3)[channel]
        Image.fromarray(pixels).save(directory / f"{index}.png")
        false_flags, labels = np.zeros(2, bool), np.array(["insulator", label])
        samples.append(
            Sample(
                directory / f"{index}.png",
                width,
                height,
                1.0 * boxes,
                labels,
                false_flags,
                false_flags,
            )
        )
    return samples


@pytest.mark.parametrize(
    ("kind", "mosaic_disabled"), [("mosaic", False), ("mosaic", True), ("closeups", False)]
)
def test_boxes_cover_objects_and_every_object_has_box(samples, kind, mosaic_disabled):
    batch = BatchDataset(samples, ROLES, AugmentationConfig(kind=kind, **NO_COLOR_JITTER), 0)[
        BatchSpec(0, 40, mosaic_disabled)
    ]
    fill_fractions, unboxed_fractions = [], []
    for canvas, boxes, labels, is_ignored in zip(*batch, strict=True):
        red = (canvas[..., 0] > 127) & (canvas[..., 1] < 127)
        unboxed = red.copy()
        for (x1, y1, x2, y2), label, ignored in zip(
            boxes.round().astype(int), labels, is_ignored, strict=True
        ):
            if label == 1 and not ignored:
                fill_fractions.append(red[y1:y2, x1:x2].mean())
            if label == 1:
                unboxed[max(y1 - 3, 0) : y2 + 3, max(x1 - 3, 0) : x2 + 3] = False
        unboxed_fractions.append(unboxed.sum() / max(red.sum(), 1))
    assert len(fill_fractions) > 15
    assert min(fill_fractions) > 0.6
    assert np.mean(unboxed_fractions) < 0.04


@pytest.mark.parametrize("kind", ["mosaic", "closeups"])
def test_canvas_depends_only_on_index_and_seed(samples, kind):
    config = AugmentationConfig(
        kind=kind,
        size=64,
        weather_probability=0.5,
        synthetic_probability=0.15,
        camera_probability=0.5,
    )
    roles = {**ROLES, "string_drop": "defect"}
    full_batch = BatchDataset(samples, roles, config, 0)[BatchSpec(0, 8)].canvases
    partial_batch = BatchDataset(samples, roles, config, 0, cache_bytes=0)[BatchSpec(5, 3)].canvases
    assert (full_batch[5:] == partial_batch).all()
    assert (
        BatchDataset(samples, roles, config, 1)[BatchSpec(5, 3)].canvases != partial_batch
    ).any()


@pytest.mark.parametrize("kind", ["mosaic", "closeups"])
def test_class_weights_oversample_class(samples, kind):
    def compute_class_ratio(class_weights):
        config = AugmentationConfig(kind=kind, class_weights=class_weights, **NO_COLOR_JITTER)
        counts = Counter(
            BatchDataset(samples, ROLES, config, 0)[BatchSpec(0, 60)].class_ids.ravel().tolist()
        )
        return counts[2] / counts[1]

    assert compute_class_ratio({"blue": 6}) > 2 * compute_class_ratio({})


def test_thickness_fraction_scales_training_and_inference_equally(samples):
    def measure_scales(thickness_fraction):
        config = AugmentationConfig(
            kind="closeups", size=256, overview_probability=0, thickness_fraction=thickness_fraction
        )
        batch = BatchDataset(samples, ROLES, config, 0)[BatchSpec(0, 30)]
        boxes = batch.boxes[(batch.class_ids > 0) & ~batch.is_ignored]
        return np.array([np.median(boxes[:, 2:] - boxes[:, :2]), config.inference_sizes.zooms[0]])

    assert measure_scales(0.3) / measure_scales(0.15) == pytest.approx([2, 2], 0.1)


@pytest.mark.parametrize("top", [0, 16, 45, 64])
def test_cells_partition_canvas(top):
    for seed in range(20):
        covered = np.zeros((64, 64), int)
        for x1, y1, x2, y2 in sample_cells(64, top, np.random.default_rng(seed)):
            covered[y1:y2, x1:x2] += 1
        assert (covered == (np.arange(64) >= top)[:, None]).all()


def test_camera_variation_preserves_gray_and_geometry():
    image = np.full((80, 120, 3), 100, np.uint8)
    image[30:50, 70:100] = (250, 200, 150)
    for seed in range(10):
        augmented = apply_camera_variation(image, 1, np.random.default_rng(seed))
        assert (augmented[:, :40] == 100).all()
        assert (augmented[40, 85] != image[40, 85]).any()
        assert np.argwhere(augmented.mean(axis=2) > 150).mean(axis=0) == pytest.approx(
            [39.5, 84.5], abs=1
        )


def test_epoch_uses_each_photo_once(samples):
    mosaics = BatchDataset(samples, ROLES, AugmentationConfig(**NO_COLOR_JITTER), 0).sampler
    assert sorted(mosaics._get_primary_index(index) for index in range(4, 8)) == [0, 1, 2, 3]


@pytest.mark.parametrize("kind", ["mosaic", "closeups"])
def test_crowd_boxes_become_ignored_targets(samples, kind):
    samples = [replace(sample, crowd=sample.labels == "red") for sample in samples]
    config = AugmentationConfig(kind=kind, **NO_COLOR_JITTER)
    batch = BatchDataset(samples, ROLES, config, 0)[BatchSpec(0, 20)]
    assert (batch.class_ids == 1).sum() > 5
    assert batch.is_ignored[batch.class_ids == 1].all()
    assert not batch.is_ignored[batch.class_ids == 2].all()
