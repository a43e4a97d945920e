import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from insulens.data.duplicates import search
from insulens.data.duplicates.search import find_duplicates, group_thumbnails, parse_roboflow_source
from insulens.data.duplicates.thumbnails import Thumbnail, create_thumbnail
from insulens.data.scenes import write_scenes
from insulens.data.weather import WEATHERS, apply_weather
from insulens.media.drawing import encode_jpeg
from insulens.media.photos import read_photo
from tests.data.factories import SHARED_DATA, create_texture, requires_shared_data, write_files

TRANSFORMS = {
    **{f"rotated {n}": lambda x, n=n: np.rot90(x, n) for n in (1, 2, 3)},
    **{f"flipped {n}": lambda x, n=n: np.rot90(x[::-1], n) for n in range(4)},
    **{w: lambda x, w=w: apply_weather(x, w, np.random.default_rng(0), 0.8) for w in WEATHERS},
    "resized": lambda x: cv2.resize(x, (333, 251), interpolation=cv2.INTER_AREA),
    "squashed": lambda x: cv2.resize(x, (416, 416)),
    "recompressed": lambda x: read_photo(encode_jpeg(x, 15)).pixels,
    "darkened": lambda x: (100 * (x / 255) ** 1.8).astype(np.uint8),
}


def create_jpeg_thumbnail(pixels):
    return create_thumbnail(encode_jpeg(pixels))


def find_component_ids(*images):
    return (
        group_thumbnails([create_jpeg_thumbnail(pixels) for pixels in images])
        .get_component_ids()
        .tolist()
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transformed_duplicate_is_detected(transform):
    a, b = create_texture(0, (640, 480)), create_texture(1, (640, 480))
    assert find_component_ids(a, b, TRANSFORMS[transform](b), TRANSFORMS[transform](a)) == [
        0,
        1,
        1,
        0,
    ]


def test_similar_scene_is_not_duplicate():
    wide = create_texture(0, (700, 480))
    first, second = wide[:, :640].copy(), wide[:, :640].copy()
    first[100:140, 100:400] = second[300:340, 200:500] = 255
    assert find_component_ids(first, second, wide[:, 60:]) == [0, 1, 2]


def test_textureless_photos_match_only_if_identical():
    sky = np.broadcast_to(np.linspace(90, 200, 240)[:, None, None], (240, 320, 3))
    noisy = [sky + np.random.default_rng(seed).normal(0, 3, sky.shape) for seed in (0, 1)]
    flat = [np.full(sky.shape, level) for level in (50, 90, 50)]
    assert find_component_ids(*(x.astype(np.uint8) for x in flat + noisy)) == [0, 1, 0, 3, 4]


def test_comparison_count_is_linear_for_similar_frames(monkeypatch):
    calls = []
    monkeypatch.setattr(search, "is_same_image", lambda *_: calls.append(1))
    rng, base = np.random.default_rng(0), create_texture(0, (64, 64))[..., 0]
    frames = [Thumbnail(base + rng.integers(0, 9, base.shape, np.uint8), n) for n in range(400)]
    group_thumbnails(frames)
    assert 400 < len(calls) < 400 * 15


def test_roboflow_source_names_are_grouped(tmp_path):
    names = [f"{stem}_jpg.rf.{code * 32}.jpg" for stem, code in ("1a", "2b", "1c")]
    write_files(tmp_path, dict.fromkeys(names) | {"bad.jpg": b""})
    components, unreadable = find_duplicates([tmp_path / name for name in [*names, "bad.jpg"]])
    assert components.get_component_ids().tolist() == [0, 1, 0, 3]
    assert list(unreadable) == [tmp_path / "bad.jpg"]
    assert parse_roboflow_source(Path("line.rf.1.jpg")) is None


@pytest.mark.parametrize("source", ["synthetic", pytest.param("real", marks=requires_shared_data)])
def test_insulator_photos_match_only_their_duplicates(source, tmp_path):
    if source == "real":
        paths = sorted((SHARED_DATA / "insulators/images/train").glob("uav_*"))[:20]
    else:
        write_scenes(tmp_path, {"train": 8}, size=(384, 288))
        paths = sorted(tmp_path.glob("images/train/*"))
    assert paths
    transformed = [
        create_jpeg_thumbnail(transform(read_photo(path).pixels))
        for path, transform in zip(paths, list(TRANSFORMS.values()) * 2, strict=False)
    ]
    component_ids = (
        group_thumbnails([*map(create_thumbnail, paths), *transformed]).get_component_ids().tolist()
    )
    assert component_ids == [*range(len(paths)), *range(len(transformed))]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_thumbnail_ignores_exif_orientation_and_block_padding(orientation):
    pixels, file, exif = create_texture(0, (1281, 721)), io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(file, "JPEG", exif=exif)
    upright = cv2.resize(read_photo(file.getvalue()).pixels, (640, 640))
    difference = (
        create_thumbnail(file.getvalue()).pixels.astype(int) - create_jpeg_thumbnail(upright).pixels
    )
    assert difference.std() < 3
