import cv2
import numpy as np
import pytest

from insulens.config.recipe import AugmentationConfig
from insulens.core.model_card import assign_roles
from insulens.core.view import Frame, View
from insulens.data.augmentation.batches import BatchDataset, BatchSpec
from insulens.data.augmentation.copy_paste import CopyPaste
from insulens.data.augmentation.image_cache import AnnotatedImage, build_targets
from insulens.data.augmentation.targets import Targets
from insulens.data.sample import Sample
from insulens.media.photos import read_photo

SKY, BROWN = (150, 190, 240), (110, 50, 30)
STRING, DEFECT = [20, 60, 380, 160], [60, 90, 100, 130]
VIEW = View((0, 0, 400, 220), (30, 10, 430, 230), (448, 256))


def write_string_photo(label, directory):
    """Brown discs with sky between them, and a pale spot on the first."""
    pixels = np.full((220, 400, 3), SKY, np.uint8)
    for left in (20, 150, 280):
        pixels[60:160, left : left + 100] = BROWN
    cv2.circle(pixels, (80, 110), 11, (220, 170, 90), cv2.FILLED)
    path, false_flags = directory / f"{label}.png", np.zeros(2, bool)
    cv2.imwrite(path, pixels[..., ::-1])
    labels = np.array(["insulator", label])
    return Sample(
        path, 400, 220, np.array([STRING, DEFECT], float), labels, false_flags, false_flags
    )


def load_image(sample):
    return AnnotatedImage(read_photo(sample.path), build_targets(sample))


@pytest.fixture
def copy_paste(tmp_path):
    return CopyPaste([write_string_photo("flashover", tmp_path)], {"insulator"}, load_image)


def test_extracted_patch_excludes_glaze(copy_paste):
    (source,) = copy_paste.source_patches
    assert source.glaze_color == pytest.approx(BROWN)
    assert source.residual[24, 24] == pytest.approx([110, 120, 60], abs=1)
    assert not source.residual[0].any()
    assert source.size == pytest.approx([0.4, 0.4])


def test_paste_changes_only_boxes_on_free_discs(copy_paste, tmp_path):
    frame, targets = load_image(write_string_photo("breakage", tmp_path))
    before, count = frame.pixels.copy(), 0
    for seed in range(30):
        patch, pasted = copy_paste.paste_patches(
            frame.pixels, targets, VIEW, np.random.default_rng(seed)
        )
        changed = (patch != before).any(axis=2)
        assert not changed[90:130, 60:100].any()
        for x1, y1, x2, y2 in VIEW.to_source(pasted.boxes).round().astype(int):
            center = (y1 + y2) // 2, (x1 + x2) // 2
            assert tuple(before[center]) == BROWN
            assert patch[center][1] >= BROWN[1] + 55
            changed[y1:y2, x1:x2] = False
        assert not changed.any()
        assert set(pasted.labels) <= {"flashover"}
        count += len(pasted)
    assert count > 45
    assert (frame.pixels == before).all()


def test_paste_skips_string_of_unknown_material(copy_paste, tmp_path):
    frame, targets = load_image(write_string_photo("string_drop", tmp_path))
    # The burn is on another string of the photo.
    targets = Targets.concatenate([targets, Targets.from_columns([[0, 0, 20, 20]], ["flashover"])])
    patch, pasted = copy_paste.paste_patches(frame.pixels, targets, VIEW, np.random.default_rng(0))
    assert not len(pasted)
    assert (patch == frame.pixels).all()


def test_extraction_skips_mark_on_ribs(tmp_path):
    sample = write_string_photo("flashover", tmp_path)
    frame, targets = load_image(sample)
    ribs = np.where(np.arange(400)[:, None] % 10 < 5, frame.pixels, np.uint8(230))
    ribbed = AnnotatedImage(Frame.from_pixels(ribs), targets)
    assert not CopyPaste([sample], {"insulator"}, lambda _: ribbed).source_patches


def test_copy_paste_adds_targets_to_batches(tmp_path):
    samples = [write_string_photo(label, tmp_path) for label in ("flashover", "breakage")]
    roles = assign_roles(["insulator", "flashover", "breakage"])

    def count_marks(probability):
        config = AugmentationConfig(
            kind="closeups", size=256, overview_probability=0, copy_paste_probability=probability
        )
        return (BatchDataset(samples, roles, config, 0)[BatchSpec(0, 20)].class_ids == 1).sum()

    assert count_marks(1) > 1.3 * count_marks(0)
