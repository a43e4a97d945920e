import pytest

from insulens.data.io.loader import load_dataset, parse_dataset
from insulens.system.errors import InsulensError
from tests.data.factories import (
    ROW,
    get_boxes,
    get_diagnostics,
    get_stems,
    parse_files,
    write_files,
    write_yolo_dataset,
)

BOX = (80, 30, 120, 70)
TWO_SPLITS = {
    "train/images/a.jpg": None,
    "train/labels/a.txt": ROW,
    "valid/images/b.jpg": None,
    "valid/labels/b.txt": ROW,
}


@pytest.mark.parametrize(
    "rows",
    [
        ROW,
        "\ufeff0 0.5 0.5 0.2 0.4\r\n",
        "\n\n 0\t0.5\t0.5  0.2\t0.4 \n\n",
        "0.0 .5 5e-1 0.2 0.4",
        "0 0,5 0,5 0,2 0,4\r",
        "0 0.4 0.3 0.6 0.5 0.5 0.7",
    ],
)
def test_row_formatting_variants_parse_equally(tmp_path, rows):
    parsed = parse_dataset(write_yolo_dataset(tmp_path, {"train/a": rows}))
    assert get_boxes(parsed) == {"images/train/a.jpg": [("insulator", BOX)]}
    assert get_diagnostics(parsed) == []


def test_file_may_mix_boxes_and_polygons(tmp_path):
    parsed = parse_dataset(
        write_yolo_dataset(tmp_path, {"train/a": ROW + "1 0 0 0.5 0 0.5 1 0.25 1"})
    )
    assert get_boxes(parsed)["images/train/a.jpg"] == [
        ("insulator", BOX),
        ("breakage", (0, 0, 100, 100)),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 100 50 40 40", "pixels"),
        ("0 nan 0.5 0.1 0.1", "NaN"),
        ("0 0.1 0.1 0.5 nan 0.3 0.9", "NaN"),
        ("0 0.5 0.5 inf 0.1", "infinite"),
        ("2 0.5 0.5 0.1 0.1", "no name"),
        ("-1 0.5 0.5 0.1 0.1", "class id"),
        ("0.5 0.5 0.5 0.1 0.1", "class id"),
        ("0 0.5 0.5 0.1", "4 numbers"),
        ("0 0.5 0.5 0.1 0.1 0.93", "6 numbers"),
        ("breakage 0.5 0.5 0.1 0.1", "not numbers"),
        ("0 0.5 0.5 -0.1 0.1", "negative"),
        ("0 1.3 0.5 0.1 0.1", "outside"),
        ("\0\0\0\0", "not numbers"),
    ],
)
def test_invalid_row_is_error_and_excludes_photo(tmp_path, row, cause):
    parsed = parse_dataset(
        write_yolo_dataset(tmp_path, {"train/a": f"{ROW}\n{row}", "train/b": ROW})
    )
    assert get_diagnostics(parsed) == [("error", "a.txt", 3)]
    assert cause in parsed.diagnostics[0].message
    assert get_stems(parsed) == {"train": ["b"]}


def test_load_dataset_reports_all_errors(tmp_path):
    write_yolo_dataset(tmp_path, {"train/a": "9 .5 .5 .1 .1\nx", "val/b": ROW.encode("utf-16")})
    with pytest.raises(InsulensError, match=r"(?s)a\.txt:1: .*a\.txt:2: .*b\.txt:1: .*UTF-8"):
        load_dataset(tmp_path)


def test_repairs_keep_other_boxes(tmp_path):
    parsed = parse_dataset(
        write_yolo_dataset(tmp_path, {"train/a": f"1 0.95 0.5 0.2 0.4\n{ROW}{ROW}0 .5 .5 0 .1"})
    )
    assert get_boxes(parsed)["images/train/a.jpg"] == [
        ("breakage", (170, 30, 200, 70)),
        ("insulator", BOX),
    ]
    expected = [("repaired", "a.txt", 1), ("repaired", "a.txt", 3), ("omitted", "a.txt", 4)]
    assert get_diagnostics(parsed) == expected


def test_missing_label_file_differs_from_empty_file(tmp_path, caplog):
    write_yolo_dataset(tmp_path, {"train/empty": "\n", "train/dot": "1 .5 .5 0 0"})
    write_files(tmp_path, {"images/train/missing.jpg": None, "labels/train/orphan.txt": ROW})
    assert get_boxes(load_dataset(tmp_path)) == {"images/train/empty.jpg": []}
    assert "1 photos have no labels" in caplog.text
    assert {("unlabelled", "missing.jpg", None), ("omitted", "orphan.txt", None)} < {
        *get_diagnostics(parse_dataset(tmp_path))
    }


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        ({"data.yaml": "names: {1: b, 0: a}"}, ("a", "b")),
        ({"data.yaml": "names:\n  '0': a\n  5: b"}, ("a", "b")),
        ({"mine.yml": "\ufeffnames: [no, 007]\r\ntest:\r\n"}, ("no", "007")),
        ({"labels/classes.txt": "\ufeffa \r\n\r\nb\r\n"}, ("a", "b")),
        ({"obj.names": "a\nb", "data.yaml": "nc: 2"}, ("a", "b")),
        ({"classes.txt": "a", "labels/classes.txt": "a\nb"}, ("a", "b")),
        ({}, ("0",)),
    ],
)
def test_class_names_load_from_any_source(tmp_path, files, classes):
    parsed = parse_files(tmp_path, {"images/a.jpg": None, "labels/a.txt": ROW, **files})
    assert parsed.classes == classes
    assert get_boxes(parsed) == {"images/a.jpg": [(classes[0], BOX)]}
    assert get_diagnostics(parsed) == []


def test_conflicting_class_lists_are_error(tmp_path):
    files = {**TWO_SPLITS, "train/labels/classes.txt": "a\nb", "valid/labels/classes.txt": "b\na"}
    assert get_diagnostics(parse_files(tmp_path, files)) == [("error", "classes.txt", None)]


@pytest.mark.parametrize(
    "config",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        "train: [train/images]\nvalidation: [./valid/images/]",
        "path: /content/elsewhere\ntrain: train/images\nvalid: valid/images",
        "path: ../datasets/mine\ntrain: train\nval: valid",
        "train: C:\\Users\\me\\set\\train\\images\nval: /home/me/set/valid/images",
        "train: train.txt\nval: [lists/val.txt]",
        "train: train/images\nval: val/images",
        "",
    ],
)
def test_split_paths_resolve_in_moved_datasets(tmp_path, config):
    lists = {
        "train.txt": "./train/images/a.jpg\n\n",
        "lists/val.txt": "D:\\x\\valid\\images\\b.jpg",
    }
    root = write_files(
        tmp_path / "set", {**TWO_SPLITS, **lists, "data.yaml": f"names: [x]\n{config}"}
    )
    write_files(tmp_path, {"train/images/unrelated.jpg": None, "train/labels/unrelated.txt": ROW})
    for path in root, root / "data.yaml":
        assert get_stems(load_dataset(path)) == {"train": ["a"], "val": ["b"]}


@pytest.mark.parametrize("entry", ["path: ../set\ntrain: train/images", "train: train.txt"])
def test_config_may_be_outside_photo_directory(tmp_path, entry):
    photo = write_files(tmp_path / "set", TWO_SPLITS) / "train/images/a.jpg"
    write_files(
        tmp_path, {"config/data.yaml": f"names: [x]\n{entry}", "config/train.txt": str(photo)}
    )
    assert get_stems(load_dataset(tmp_path / "config/data.yaml")) == {"train": ["a"]}


def test_config_executes_no_code(tmp_path):
    marker_path = tmp_path / "ran"
    root = write_yolo_dataset(tmp_path / "set", {"train/a": ROW})
    write_files(root, {"data.yaml": f"names: [x]\ndownload: open('{marker_path}', 'w')"})
    assert load_dataset(root).classes == ("x",)
    write_files(
        root, {"data.yaml": f"nc: 1\nnames: !!python/object/apply:os.mkdir ['{marker_path}']"}
    )
    with pytest.raises(InsulensError, match=r"data\.yaml:2"):
        load_dataset(root)
    assert not marker_path.exists()


def test_fingerprint_changes_after_label_edit(tmp_path):
    before = load_dataset(write_yolo_dataset(tmp_path / "a", {"train/a": ROW}))
    assert (
        load_dataset(write_yolo_dataset(tmp_path / "b", {"train/a": ROW})).compute_fingerprint()
        == before.compute_fingerprint()
    )
    after = load_dataset(write_files(tmp_path / "a", {"labels/train/a.txt": "1" + ROW[1:]}))
    assert after.get_split("train")[0].labels.tolist() == ["breakage"]
    assert after.compute_fingerprint() != before.compute_fingerprint()


@pytest.mark.parametrize(
    ("config", "keypoints"),
    [
        ("kpt_shape: [2, 2]", ".1 .5 .9 .5"),
        ("kpt_shape: [2, 3]", ".1 .5 1 0 0 0"),
        ("kpt_shape: [2, 3]", ""),
        ("", ".1 .5 2 .9 .5 1"),
        ("", ".1 .5 1"),
    ],
)
def test_pose_row_gives_its_box(tmp_path, config, keypoints):
    write_yolo_dataset(tmp_path, {"train/a": f"{ROW.strip()} {keypoints}"}, f"[x]\n{config}")
    assert get_boxes(parse_dataset(tmp_path)) == {"images/train/a.jpg": [("x", BOX)]}


def test_pose_row_with_wrong_length_is_error(tmp_path):
    write_yolo_dataset(tmp_path, {"train/a": "0 .1 .1 .5 .1 .3 .9"}, "[x]\nkpt_shape: [2, 2]")
    with pytest.raises(InsulensError, match="kpt_shape requires 9"):
        load_dataset(tmp_path)
