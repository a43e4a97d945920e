"""`data weather`, `balance` and `crops`, on photos whose objects are blocks of one color."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from insulens.data.balance import write_balanced
from insulens.data.crops import write_crops
from insulens.data.io.loader import load_dataset
from insulens.data.weather import WEATHERS
from insulens.data.weathered import write_weathered
from insulens.media.drawing import write_image
from insulens.media.photos import read_photo
from insulens.system.errors import InsulensError
from tests.evaluation.fakes import run_command

CLASSES = ("insulator", "breakage", "flashover")
STRING, BREAKAGE, FLASHOVER = (
    (0, (60, 40, 140, 120)),
    (1, (80, 60, 100, 76)),
    (2, (170, 130, 190, 150)),
)


def write_block_dataset(directory, photos, classes=CLASSES):
    """`photos` maps "split/name" to objects. Class n sets channel n to 255 inside its box."""
    for seed, (name, objects) in enumerate(photos.items()):
        blocks = np.random.default_rng(seed).integers(0, 140, (16, 20, 3), dtype=np.uint8)
        image, lines = cv2.resize(blocks, (200, 160), interpolation=cv2.INTER_NEAREST), []
        for label, (x1, y1, x2, y2) in objects:
            image[y1:y2, x1:x2, label] = 255
            box = np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]) / ((200, 160) * 2)
            lines.append(" ".join(map(str, [label, *box])))
        write_image(directory / "images" / f"{name}.png", image)
        (directory / "labels" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "labels" / f"{name}.txt").write_text("\n".join(lines))
    splits = {name.split("/")[0] for name in photos}
    layout = {split: f"images/{split}" for split in splits} | {"names": classes}
    (directory / "data.yaml").write_text(json.dumps(layout))
    return load_dataset(directory)


@pytest.fixture
def dataset(tmp_path):
    # Names repeat across splits, as they do in many datasets.
    photos = {"train/a": [STRING, BREAKAGE], "train/b": [STRING, FLASHOVER], "train/c": []}
    return write_block_dataset(
        tmp_path / "in", photos | {"val/a": [STRING, BREAKAGE], "test/a": [STRING, BREAKAGE]}
    )


def count_samples(directory):
    return {split: len(samples) for split, samples in load_dataset(directory).splits.items()}


def read_tree(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


def assert_boxes_match_pixels(sample, tolerance):
    pixels = read_photo(sample.path).pixels
    for box, label in zip(sample.boxes, sample.labels, strict=True):
        x, y, w, h = cv2.boundingRect((pixels[..., CLASSES.index(label)] > 197).astype(np.uint8))
        assert box == pytest.approx([x, y, x + w, y + h], abs=tolerance)


def test_weather_doubles_each_split_and_writes_manifest(dataset, tmp_path):
    output_directory = tmp_path / "out"
    write_weathered(dataset, output_directory, seed=3)
    assert count_samples(output_directory) == {"train": 6, "val": 2, "test": 2}
    written = {
        s.path.relative_to(output_directory): (split, s)
        for split, s in load_dataset(output_directory).iter_samples()
    }
    sources = {s.path.relative_to(dataset.root): (split, s) for split, s in dataset.iter_samples()}
    entries = json.loads((output_directory / "weather.json").read_text())["copies"]
    assert sorted(Path(entry["source"]) for entry in entries) == sorted(sources)
    for entry in entries:
        (split, sample), (source_split, source) = (
            written[Path(entry["photo"])],
            sources[Path(entry["source"])],
        )
        assert (split, sample.weather) == (source_split, entry["weather"])
        assert sample.boxes == pytest.approx(source.boxes, abs=0.01)
        (original,) = (
            s for _, s in written.values() if s.group == sample.group and s is not sample
        )
        assert (original.weather, original.path.read_bytes()) == ("clear", source.path.read_bytes())


def test_manifest_records_applied_parameters(tmp_path):
    dataset = write_block_dataset(tmp_path / "in", {f"train/{number}": [] for number in range(24)})
    write_weathered(dataset, tmp_path / "out")
    entries = json.loads((tmp_path / "out/weather.json").read_text())["copies"]
    assert {entry["weather"] for entry in entries} == set(WEATHERS)
    dark = next(entry for entry in entries if entry["weather"] == "low_light")
    before = read_photo(dataset.root / dark["source"]).pixels
    after = read_photo(tmp_path / "out" / dark["photo"]).pixels
    assert np.abs(after - before * dark["parameters"]["gain"]).max() <= 0.51


def test_weather_is_not_applied_twice(dataset, tmp_path):
    write_weathered(dataset, tmp_path / "once")
    result = write_weathered(load_dataset(tmp_path / "once"), tmp_path / "twice", seed=1)
    assert [source.weather for source, _ in result.generated] == ["clear"] * 5


def test_balance_oversamples_training_photos_and_transforms_boxes(dataset, tmp_path):
    write_balanced(dataset, tmp_path / "out", ["Breakage"], copies=8)
    assert count_samples(tmp_path / "out") == {"train": 11, "val": 1, "test": 1}
    group = [s for s in load_dataset(tmp_path / "out").get_split("train") if "breakage" in s.labels]
    assert len(group) == len({s.boxes.tobytes() for s in group}) == 9
    assert {s.group for s in group} == {"images/train/a.png"}
    assert {s.boxes[1, 0] < 95 for s in group} == {True, False}, "some are mirrored"
    for sample in group:
        assert_boxes_match_pixels(sample, 1.5)


def test_balance_keeps_object_in_image_corner(tmp_path):
    dataset = write_block_dataset(tmp_path / "in", {"train/a": [(1, (0, 0, 10, 10))]})
    write_balanced(dataset, tmp_path / "out", copies=10)
    labels = [s.labels.tolist() for s in load_dataset(tmp_path / "out").get_split("train")]
    assert labels == [["breakage"]] * 11


def test_balance_lists_classes_for_unknown_name(dataset, tmp_path):
    with pytest.raises(InsulensError, match="breakage, flashover, insulator"):
        write_balanced(dataset, tmp_path / "out", ["brakage"])
    assert not (tmp_path / "out").exists()


def test_crops_have_margins_and_test_photos_are_uncropped(dataset, tmp_path, caplog):
    write_crops(dataset, tmp_path / "out")
    assert "1 boxes are in no crop" in caplog.text
    cropped = load_dataset(tmp_path / "out")
    assert count_samples(tmp_path / "out") == {"train": 2, "val": 1, "test": 1}
    assert (
        cropped.get_split("test")[0].path.read_bytes()
        == dataset.get_split("test")[0].path.read_bytes()
    )
    for sample in cropped.get_split("train") + cropped.get_split("val"):
        assert_boxes_match_pixels(sample, 0.01)
        margins = np.abs(sample.boxes[0] - (0, 0, sample.width, sample.height))
        assert ((margins > 0.05 * 80 - 0.01) & (margins < 0.25 * 80 + 1)).all()


def test_crops_keep_boxes_at_least_half_inside(tmp_path):
    mostly_visible, mostly_cropped = (1, (110, 60, 170, 70)), (2, (138, 90, 198, 100))
    dataset = write_block_dataset(
        tmp_path / "in", {"train/a": [STRING, mostly_visible, mostly_cropped]}
    )
    write_crops(dataset, tmp_path / "out")
    (crop,) = load_dataset(tmp_path / "out").get_split("train")
    assert crop.labels.tolist() == ["insulator", "breakage"]
    assert_boxes_match_pixels(crop, 0.01)


def test_crops_exclude_leaked_photos(tmp_path):
    photos = {"train/a": [STRING], "val/b": [STRING], "val/leak": [STRING]}
    leaky = write_block_dataset(tmp_path / "leaky", photos)
    (leaky.root / "images/val/leak.png").write_bytes(leaky.get_split("train")[0].path.read_bytes())
    write_crops(leaky, tmp_path / "out")
    assert [s.path.name for s in load_dataset(tmp_path / "out").get_split("val")] == ["b-crop1.png"]


def test_crops_require_string_or_healthy_class(tmp_path):
    photos = {"train/a": [STRING, FLASHOVER]}
    states = write_block_dataset(tmp_path / "states", photos, ("zc", "ps", "wh"))
    assert len(write_crops(states, tmp_path / "out").generated) == 2
    unknown = write_block_dataset(tmp_path / "unknown", photos, ("x", "y", "z"))
    with pytest.raises(InsulensError, match="--role"):
        write_crops(unknown, tmp_path / "out")
    assert len(write_crops(unknown, tmp_path / "out", {"x": "string"}).generated) == 1


@pytest.mark.parametrize("write", [write_weathered, write_balanced, write_crops])
def test_output_is_deterministic_and_inputs_are_unchanged(write, dataset, tmp_path):
    before = read_tree(dataset.root)
    write(dataset, tmp_path / "first", seed=1)
    write(dataset, tmp_path / "second", seed=2)
    assert read_tree(tmp_path / "first") != read_tree(tmp_path / "second")
    write(dataset, tmp_path / "second", seed=1)
    assert read_tree(tmp_path / "first") == read_tree(tmp_path / "second")
    for invalid_directory in (dataset.root, dataset.root / "more", tmp_path):
        with pytest.raises(InsulensError):
            write(dataset, invalid_directory)
    assert read_tree(dataset.root) == before


@pytest.mark.parametrize("command", ["weather", "balance", "crops"])
def test_corrupt_photo_is_reported_and_others_are_written(command, dataset, tmp_path):
    corrupt_path = dataset.get_split("train")[0].path
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:400])
    arguments = ["data", command, dataset.root, "--out", tmp_path / "out"]
    result = run_command(*arguments)
    assert (result.exit_code, result.stdout.strip()) == (1, str(tmp_path / "out"))
    assert f"{corrupt_path}: " in result.stderr
    assert set(count_samples(tmp_path / "out")) == {"train", "val", "test"}
