from itertools import combinations

import numpy as np
import pytest

from insulens.core.disjoint_set import DisjointSet
from insulens.core.records import Position
from insulens.data.duplicates.leakage import remove_leaked_samples
from insulens.data.io.loader import load_dataset
from insulens.data.splitting.gps_groups import group_by_distance
from insulens.data.splitting.stratified import (
    ensure_validation_split,
    parse_split_ratio,
    split_dataset,
)
from insulens.media.geodesy import compute_offset
from insulens.system.errors import InsulensError
from tests.data.factories import ROW, create_texture, get_stems, write_files, write_yolo_dataset

BREAKAGE_ROWS = ROW + "1 0.5 0.5 0.1 0.1"


def get_split_by_stem(dataset):
    return {sample.path.stem: split for split, sample in dataset.iter_samples()}


@pytest.fixture(scope="module")
def large_dataset(tmp_path_factory):
    """Photos 0 to 9 have a breakage; 20 to 29 are duplicates of 30 to 39; 40 to 59 are grouped."""
    photos = {
        f"train/{n}": (create_texture(n), BREAKAGE_ROWS if n < 10 else ROW) for n in range(100)
    }
    photos |= {f"train/{n}": (create_texture(n + 10)[::-1], ROW) for n in range(20, 30)}
    root = write_yolo_dataset(tmp_path_factory.mktemp("set"), photos)
    groups = "image,group\n" + "".join(f"{n}.jpg,g{n // 4}\n" for n in range(40, 60))
    return load_dataset(write_files(root, {"groups.csv": groups}))


@pytest.mark.parametrize(
    ("ratio", "seed", "photos", "breakage_counts"),
    [("7:2:1", 0, [70, 20, 10], [7, 2, 1]), ("81:9:10", 1, [81, 9, 10], [8, 1, 1])],
)
def test_splits_are_stratified_and_keep_groups_together(
    large_dataset, ratio, seed, photos, breakage_counts
):
    dataset, _ = split_dataset(large_dataset, parse_split_ratio(ratio), seed)
    split_by_stem = get_split_by_stem(dataset)
    assert [len(samples) for samples in dataset.splits.values()] == pytest.approx(photos, abs=1)
    assert [
        sum(len(s.labels) - 1 for s in samples) for samples in dataset.splits.values()
    ] == breakage_counts
    assert len(split_by_stem) == 100
    assert all(split_by_stem[str(n)] == split_by_stem[str(n + 10)] for n in range(20, 30))
    assert all(split_by_stem[str(n)] == split_by_stem[str(n // 4 * 4)] for n in range(40, 60))


def test_missing_val_split_is_held_out_with_seed(large_dataset, caplog):
    caplog.set_level("INFO", "insulens")
    first = ensure_validation_split(large_dataset)
    assert "20 of its 100 training photos are held out" in caplog.text
    assert (
        get_split_by_stem(first)
        == get_split_by_stem(ensure_validation_split(large_dataset))
        != get_split_by_stem(ensure_validation_split(large_dataset, 1))
    )
    assert remove_leaked_samples(first, "val") == first.get_split("val")


@pytest.mark.parametrize("text", ["7", "7:2:1:1", "0:1", "7:-2:1", "a:b", "7:nan", "inf:1", ""])
def test_invalid_ratio_is_rejected(text):
    with pytest.raises(InsulensError, match="7:2:1"):
        parse_split_ratio(text)


def test_group_by_directory_keeps_directories_together(tmp_path):
    dataset = load_dataset(
        write_yolo_dataset(tmp_path, {f"train/{d}/{d}{n}": ROW for d in "ab" for n in (1, 2)})
    )
    halves, _ = split_dataset(dataset, parse_split_ratio("1:0:1"), group_by="folder")
    assert sorted(get_stems(halves).values()) == [["a1", "a2"], ["b1", "b2"]]
    assert list(halves.splits) == ["train", "test"]
    with pytest.raises(InsulensError, match="2 sets, too few for 3"):
        split_dataset(dataset, parse_split_ratio("7:2:1"), group_by="folder")
    with pytest.raises(InsulensError, match="no photo has a GPS"):
        split_dataset(dataset, parse_split_ratio("1:1"), group_by="gps")


@pytest.mark.parametrize("center", [(55.9, 48.8), (-33.0, 180.0)])
def test_distance_grouping_matches_brute_force(center):
    coordinates = np.random.default_rng(0).uniform(-0.002, 0.002, (120, 2)) + center
    positions = [Position(north, (east + 180) % 360 - 180) for north, east in coordinates]
    actual, upper_bound = DisjointSet(121), DisjointSet(120)
    group_by_distance(actual, [*positions, None], 30)
    for a, b in combinations(range(120), 2):
        distance = np.hypot(*compute_offset(positions[a], positions[b]))
        assert distance > 28.5 or actual.find_root(a) == actual.find_root(b)
        if distance < 31.5:
            upper_bound.merge_sets(a, b)
    assert all(
        upper_bound.find_root(a) == upper_bound.find_root(actual.find_root(a)) for a in range(120)
    )
    assert actual.find_root(120) == 120


def test_duplicates_of_training_photos_are_excluded(tmp_path, caplog):
    photos = {"train/a": (create_texture(50), ROW), "train/cut": (b"\xff\xd8", ROW), "val/b": ROW}
    photos |= {
        f"{split}/duplicate": (create_texture(50)[:, ::-1], ROW) for split in ("val", "test")
    }
    dataset = load_dataset(write_yolo_dataset(tmp_path, photos))
    assert [sample.path.stem for sample in remove_leaked_samples(dataset, "val")] == ["b"]
    assert "1 of 2 val photos are duplicates" in caplog.text
    assert remove_leaked_samples(dataset, "train") == dataset.get_split("train")
    assert get_stems(ensure_validation_split(dataset)) == {
        "train": ["a"],
        "val": ["b"],
        "test": ["duplicate"],
    }
    with pytest.raises(InsulensError, match="every test photo is a duplicate"):
        remove_leaked_samples(dataset, "test")


def test_val_split_equal_to_train_is_replaced(tmp_path):
    write_yolo_dataset(tmp_path, {f"train/{n}": ROW for n in range(5)})
    write_files(tmp_path, {"data.yaml": "names: [x]\ntrain: images/train\nval: images/train"})
    splits = get_stems(ensure_validation_split(load_dataset(tmp_path)))
    assert len(splits["val"]) == 1
    assert sorted(splits["train"] + splits["val"]) == list("01234")


def test_dataset_without_train_split_keeps_all_samples(tmp_path):
    dataset = load_dataset(write_yolo_dataset(tmp_path, {"val/a": ROW}))
    assert remove_leaked_samples(dataset, "valid") == dataset.splits["val"]
    with pytest.raises(InsulensError, match="no test split: use val"):
        remove_leaked_samples(dataset, "test")
