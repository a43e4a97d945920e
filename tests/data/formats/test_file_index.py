import pytest

from insulens.data.dataset import parse_split_name
from insulens.data.io.loader import load_dataset, parse_dataset
from insulens.system.errors import InsulensError
from insulens.system.filesystem import prepare_output_directory
from tests.data.factories import (
    ROW,
    SHARED_DATA,
    get_boxes,
    get_diagnostics,
    get_stems,
    parse_files,
    requires_shared_data,
    write_files,
    write_yolo_dataset,
)


def get_labels(parsed):
    return {name: [label for label, _ in pairs] for name, pairs in get_boxes(parsed).items()}


@pytest.mark.parametrize(
    ("name", "split"),
    [
        *[("Validation", "val"), ("train2017", "train"), ("obj_train_data", "train")],
        *[("test_images", "test"), ("test site", None), ("trainval", None), ("latest", None)],
    ],
)
def test_parse_split_name_recognizes_aliases(name, split):
    assert parse_split_name(name) == split


def test_equal_filenames_match_labels_in_same_subset(tmp_path):
    files = {f"{day}/images/1.jpg": None for day in "abc"} | {"d/images/2.jpg": None}
    files |= {"a/labels/1.txt": ROW, "b/labels/1.txt": "1" + ROW[1:]}
    files |= {"d/labels/1.txt": ROW, "d/labels/2.txt": ""}
    parsed = parse_files(tmp_path, files)
    assert get_labels(parsed) == {
        "a/images/1.jpg": ["0"],
        "b/images/1.jpg": ["1"],
        "d/images/2.jpg": [],
    }
    assert get_diagnostics(parsed) == [("omitted", "1.txt", None), ("unlabelled", "1.jpg", None)]


def test_label_matching_two_photos_is_error(tmp_path):
    parsed = parse_files(tmp_path, {"a/1.jpg": None, "b/1.jpg": None, "labels/1.txt": ROW})
    assert get_diagnostics(parsed) == [("error", "1.txt", None)]
    assert parsed.splits == {}


def test_index_skips_hidden_files_outputs_and_link_cycles(tmp_path):
    prepare_output_directory(tmp_path / "earlier", "data split")
    files = {"Normal/绝缘子 [2] (1).JPG": None, "YOLO (labels)/绝缘子 [2] (1).TXT": ROW}
    files |= {
        "Normal/._x.jpg": b"",
        "__MACOSX/x.jpg": b"",
        "earlier/x.jpg": None,
        "README.txt": "hi",
    }
    write_files(tmp_path, files)
    (tmp_path / "Normal/loop").symlink_to(tmp_path)
    parsed = parse_dataset(tmp_path)
    assert get_labels(parsed) == {"Normal/绝缘子 [2] (1).JPG": ["0"]}
    assert get_diagnostics(parsed) == []


def test_prediction_directory_is_ignored(tmp_path):
    write_yolo_dataset(tmp_path, {"train/a": ROW})
    files = {"images/train/b.jpg": None, "runs/labels/a.txt": "", "runs/labels/b.txt": ROW}
    assert get_labels(parse_files(tmp_path, files)) == {"images/train/a.jpg": ["insulator"]}


def test_photos_outside_test_directory_are_training_photos(tmp_path):
    files = {"line1/a.jpg": None, "line1/a.txt": ROW, "test/b.jpg": None, "test/b.txt": ROW}
    assert get_stems(parse_files(tmp_path, files)) == {"train": ["a"], "test": ["b"]}


def test_unreadable_photo_keeps_its_boxes(tmp_path):
    parsed = parse_dataset(write_yolo_dataset(tmp_path, {"train/a": (b"text", ROW)}))
    assert get_labels(parsed) == {"images/train/a.jpg": ["insulator"]}
    assert get_diagnostics(parsed) == [("unreadable", "a.jpg", None)]


@pytest.mark.parametrize(
    "table",
    [
        "image,group\nimages/train/a.jpg,T1\nimages/train/b.jpg,T1\n",
        "\ufeffTowers\r\n\r\nGroup;File\r\nT1;a.JPG\r\n;\r\nT1;C:\\set\\images\\train\\b.jpg\r\n",
    ],
)
def test_groups_csv_assigns_groups(tmp_path, table):
    write_yolo_dataset(tmp_path, {"train/a": ROW, "train/b": ROW, "train/c": ROW})
    parsed = parse_files(tmp_path, {"groups.csv": table})
    assert [sample.group for sample in parsed.splits["train"]] == ["T1", "T1", ""]


def test_groups_csv_reports_conflicting_and_unknown_rows(tmp_path):
    write_yolo_dataset(tmp_path, {"train/a": ROW})
    parsed = parse_files(tmp_path, {"groups.csv": "image,group\na.jpg,1\na.jpg,2\nz.jpg,1"})
    assert get_diagnostics(parsed) == [("error", "groups.csv", 3), ("omitted", "groups.csv", 4)]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "does not exist"),
        ({"a.txt": ROW}, "no photos"),
        ({"a.jpg": None}, "no labels"),
        ({"a/data.yaml": "names: [x]", "b/data.yaml": "names: [y]"}, "two datasets"),
    ],
)
def test_invalid_dataset_path_reports_cause(tmp_path, files, cause):
    with pytest.raises(InsulensError, match=cause):
        load_dataset(write_files(tmp_path / "set", files))


@requires_shared_data
@pytest.mark.parametrize(
    ("directory", "classes", "photos", "count"),
    [
        ("cplid-voc", ("defect", "insulator"), {"train": 4}, 7),
        ("roboflow-coco", ("defect", "insulator"), {"train": 4, "val": 4, "test": 4}, 16),
        ("polygons-yolo", ("0", "1"), {"train": 6}, 19),
    ],
)
def test_public_datasets_parse_without_diagnostics(directory, classes, photos, count):
    parsed = parse_dataset(SHARED_DATA / "as-found" / directory)
    assert parsed.classes == classes
    assert {split: len(samples) for split, samples in parsed.splits.items()} == photos
    assert sum(map(len, get_boxes(parsed).values())) == count
    assert get_diagnostics(parsed) == []


def test_label_file_may_include_photo_suffix(tmp_path):
    files = dict.fromkeys(["images/a.jpg", "images/a.png", "images/b.webp.jpg", "images/b.webp"])
    for class_id, stem in enumerate(["a.JPG", "a.png", "b.webp"]):
        files[f"labels/{stem}.txt"] = f"{class_id}{ROW[1:]}"
    assert get_labels(parse_files(tmp_path, files)) == {
        "images/a.jpg": ["0"],
        "images/a.png": ["1"],
        "images/b.webp.jpg": ["2"],
    }
