import re
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from insulens.data.dataset import count_boxes, match_classes, rename_classes
from insulens.data.io.loader import load_dataset, load_datasets
from insulens.data.io.writer import prepare_dataset_output, write_dataset
from insulens.data.sample import IGNORE_LABEL, Sample
from insulens.system.errors import InsulensError
from insulens.system.filesystem import prepare_output_directory
from tests.data.factories import ROW, create_texture, get_stems, write_yolo_dataset

CLASSES = ("no", "unused", "<破损> & co", "007")


def generate_items(seed):
    rng = np.random.default_rng(seed)
    for n, split in enumerate(["train"] * 4 + ["val"] * 2 + ["test"]):
        count, size = n % 4, rng.integers(50, 300, 2).tolist()
        corners = np.sort(rng.uniform(0, size, (count, 2, 2)), axis=1).reshape(-1, 4)
        labels = rng.choice(np.array(CLASSES)[[0, 2, 3]], count)
        flags = rng.random((2, count)) < 0.4
        if count == 3:
            labels, flags[:, 2] = np.append(labels[:2], IGNORE_LABEL), (True, False)
        tags = ["", "=T1", "a, b"][n % 3], ["clear", "fog"][n % 2]
        sample = Sample(Path(f"{n} (é).jpg"), *size, corners, labels, *flags, *tags)
        yield split, sample, create_texture(n, size)


@pytest.mark.parametrize("seed", range(3))
def test_format_round_trip_is_lossless(tmp_path, seed):
    originals = items = list(generate_items(seed))
    for step, label_format in enumerate(["yolo", "coco", "voc", "labelme", "yolo", "voc", "coco"]):
        write_dataset(tmp_path / str(step), CLASSES, items, label_format)
        dataset = load_dataset(tmp_path / str(step))
        items = [(split, sample, None) for split, sample in dataset.iter_samples()]
        assert dataset.classes == CLASSES
        for (split, a, _), (actual_split, b, _) in zip(originals, items, strict=True):
            assert (split, a.path.name, a.width, a.height) == (
                actual_split,
                b.path.name,
                b.width,
                b.height,
            )
            assert (a.group, a.weather) == (b.group, b.weather)
            np.testing.assert_allclose(a.boxes, b.boxes, atol=1e-3)
            for column in "labels", "crowd", "difficult":
                assert getattr(a, column).tolist() == getattr(b, column).tolist()
    assert b.path.read_bytes() == (tmp_path / "0/images/test" / b.path.name).read_bytes()
    assert ",=" not in (tmp_path / "0/groups.csv").read_text("utf-8")


def test_pycocotools_reads_coco_output(tmp_path):
    dataset = load_dataset(
        write_yolo_dataset(tmp_path / "a", {"val/a": "1" + ROW[1:], "val/b": ""})
    )
    write_dataset(
        tmp_path / "b", dataset.classes, [(*x, None) for x in dataset.iter_samples()], "coco"
    )
    coco = COCO(tmp_path / "b/annotations/instances_val.json")
    assert (coco.getImgIds(), coco.getCatIds(catNms=["breakage"])) == ([1, 2], [2])
    expected = {"image_id": 1, "category_id": 2, "bbox": [80, 30, 40, 40], "area": 1600}
    assert coco.anns == {1: {"id": 1, "iscrowd": 0, "segmentation": [], **expected}}
    assert "info" in coco.dataset


def test_merge_matches_classes_by_name_and_renames_equal_stems(tmp_path):
    a = write_yolo_dataset(tmp_path / "a", {"train/x": ROW}, "[insulator, breakage]")
    b = write_yolo_dataset(
        tmp_path / "b", {"train/X": ROW, "val/x": "1" + ROW[1:]}, "[Breakage, bird]"
    )
    merged = load_datasets([a, b])
    prepare_dataset_output(tmp_path / "out", "data convert", [merged])
    write_dataset(tmp_path / "out", merged.classes, [(*x, None) for x in merged.iter_samples()])
    dataset = load_dataset(tmp_path / "out")
    assert dataset.classes == ("insulator", "breakage", "bird")
    labels = {sample.path.stem: sample.labels.tolist() for _, sample in dataset.iter_samples()}
    assert labels == {"x": ["insulator"], "X-2": ["breakage"], "x-3": ["bird"]}
    for output_directory in b / "new", b, tmp_path:
        with pytest.raises(InsulensError, match="overlaps"):
            prepare_dataset_output(output_directory, "data convert", [merged])


def test_rerun_replaces_dataset_only_on_success(tmp_path):
    def generate_failing_items():
        yield items[1]
        raise OSError

    items = list(generate_items(0))
    prepare_output_directory(tmp_path, "data convert")
    write_dataset(tmp_path, CLASSES, items, "voc")
    write_dataset(tmp_path, CLASSES, items[:1])
    with pytest.raises(OSError):
        write_dataset(tmp_path, CLASSES, generate_failing_items())
    assert get_stems(load_dataset(tmp_path)) == {"train": ["0 (é)"]}
    assert not (tmp_path / "JPEGImages").exists()


def test_rename_classes_merges_and_drops(tmp_path):
    rows = "".join(f"{n} 0.5 0.5 0.{n + 1} 0.4\n" for n in range(3))
    dataset = load_dataset(write_yolo_dataset(tmp_path, {"train/a": rows}, "[a, b, c]"))
    changed = rename_classes(dataset, {"a": "c"}, ["b"])
    (sample,) = changed.get_split("train")
    assert (changed.classes, sample.labels.tolist()) == (("c",), ["c", "c"])
    assert sample.boxes[:, 0].tolist() == pytest.approx([90, 70])
    for names, drop in ({"z": "a"}, []), ({"a": ""}, []), ({"a": "x"}, ["a"]), ({}, "abc"):
        with pytest.raises(InsulensError):
            rename_classes(dataset, names, list(drop))


def test_match_classes_ignores_case_and_reports_unknown_names():
    assert match_classes(["B", "a"], ["a", "b", "c"]) == {"B": "b", "a": "a"}
    with pytest.raises(InsulensError, match=r"dataset has a, z and the model a, b.*--rename z="):
        match_classes(["a", "z"], ["a", "b"])


def test_yolo_rows_omit_ignore_regions(tmp_path):
    write_dataset(tmp_path, CLASSES, generate_items(0))
    assert len((tmp_path / "labels/train/3 (é).txt").read_text().splitlines()) == 2
    sample = load_dataset(tmp_path).expand_ignore_regions().get_split("train")[3]
    assert tuple(sample.labels[2:]) == CLASSES
    assert count_boxes([sample], CLASSES, skip_crowd=True)["unused"] == 0
    assert sample.crowd[2:].all() and (sample.boxes[2:] == sample.boxes[2]).all()


@pytest.mark.parametrize("name", ["labels/train/1 (é).txt", "images/train/new.jpg", "data.yaml"])
def test_rerun_refuses_to_replace_added_or_edited_file(tmp_path, name):
    write_dataset(tmp_path, CLASSES, generate_items(0))
    (tmp_path / name).write_text("from the user")
    with pytest.raises(InsulensError, match=re.escape(name)):
        write_dataset(tmp_path, CLASSES, generate_items(1), "coco")
    assert (tmp_path / name).read_text() == "from the user"
