import json

import cv2
import pytest

from insulens.data.formats.annotations import rotate_box
from insulens.data.io.loader import parse_dataset
from tests.data.factories import get_boxes, get_diagnostics, get_stems, parse_files, write_files


def build_coco_file(*annotations, names=("a.jpg", "b.jpg")):
    return {
        "images": [{"id": 7 * index, "file_name": name} for index, name in enumerate(names)],
        "categories": [
            {"id": 0, "name": "all", "supercategory": "none"},
            {"id": 9, "name": "string", "supercategory": "all"},
            {"id": 4, "name": "chip", "supercategory": "string"},
            {"id": 5, "name": "unused", "supercategory": "unused"},
        ],
        "annotations": [
            {"id": index, "image_id": 0, "category_id": 9, "bbox": [10, 20, 30, 40], **fields}
            for index, fields in enumerate(annotations)
        ],
    }


def test_reader_handles_sparse_ids_supercategories_crowds_and_empty_images(tmp_path):
    polygon = {"category_id": "4", "bbox": [], "segmentation": [[1, 2, 9, 2, 5, 8]], "iscrowd": 1}
    files = {
        "a.jpg": None,
        "b.jpg": None,
        "c.jpg": None,
        "custom.json": build_coco_file({}, polygon),
    }
    parsed = parse_files(tmp_path, files)
    assert parsed.classes == ("string", "chip", "unused")
    assert get_boxes(parsed) == {
        "a.jpg": [("string", (10, 20, 40, 60)), ("chip", (1, 2, 9, 8))],
        "b.jpg": [],
    }
    assert parsed.splits["train"][0].crowd.tolist() == [False, True]
    assert [sample.image_id for sample in parsed.splits["train"]] == [0, 7]
    assert parsed.category_ids["train"] == {0: "all", 9: "string", 4: "chip", 5: "unused"}
    assert get_diagnostics(parsed) == [("unlabelled", "c.jpg", None)]


def test_official_layout_resolves_equal_filenames_by_split(tmp_path):
    for split, width in ("train", 5), ("val", 6):
        content = build_coco_file({"bbox": [0, 0, width, 5]}, names=["a.jpg"])
        write_files(tmp_path, {f"{split}2017/a.jpg": None})
        write_files(tmp_path, {f"annotations/instances_{split}2017.json": content})
    parsed = parse_files(tmp_path, {"annotations/captions_val2017.json": {"images": []}})
    val = {"val2017/a.jpg": [("string", (0, 0, 6, 5))]}
    assert get_boxes(parsed) == {"train2017/a.jpg": [("string", (0, 0, 5, 5))], **val}
    single_file = parse_dataset(tmp_path / "annotations/instances_val2017.json")
    assert (get_boxes(single_file), list(single_file.splits), get_diagnostics(single_file)) == (
        val,
        ["val"],
        [],
    )


def test_combined_file_does_not_duplicate_split_files(tmp_path):
    files = {"images/a.jpg": None, "images/b.jpg": None, "all.json": build_coco_file({})}
    files |= {
        "train.json": build_coco_file({}, names=["a.jpg"]),
        "valid.json": build_coco_file(names=["b.jpg"]),
    }
    parsed = parse_files(tmp_path, files)
    assert (get_stems(parsed), get_diagnostics(parsed)) == ({"train": ["a"], "val": ["b"]}, [])


@pytest.mark.parametrize(
    "fields",
    [
        {"category_id": 1},
        {"bbox": [1, 2, 3]},
        {"bbox": [1, 2, float("nan"), 4]},
        {"bbox": [9, 9, -3, 4]},
        {"bbox": None, "segmentation": {"counts": "x"}},
        {"bbox": "wide"},
    ],
)
def test_invalid_annotation_excludes_its_photo(tmp_path, fields):
    parsed = parse_files(
        tmp_path, {"a.jpg": None, "b.jpg": None, "x.json": build_coco_file({}, fields)}
    )
    assert get_diagnostics(parsed) == [("error", "x.json", None)]
    assert "annotation 1" in parsed.diagnostics[0].message
    assert get_stems(parsed) == {"train": ["b"]}


def test_truncated_file_reports_line_number(tmp_path):
    text = "\n".join(json.dumps(build_coco_file({}), indent=1).splitlines()[:9])
    parsed = parse_files(tmp_path, {"a.jpg": None, "x.json": text})
    assert ("error", "x.json", 9) in get_diagnostics(parsed)
    assert parsed.splits == {}


def test_float_ids_and_decomposed_accents_are_normalized(tmp_path):
    content = build_coco_file({"image_id": 0.0, "category_id": 9.0}, names=["\u00e9.jpg"])
    content["categories"][1]["name"] = " chai\u0302ne"
    parsed = parse_files(tmp_path, {"e\u0301.jpg": None, "x.json": content})
    assert list(get_boxes(parsed).values()) == [[("cha\u00eene", (10, 20, 40, 60))]]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"attributes": {"rotation": 90.0}}, (5, 25, 45, 55)),
        ({"attributes": {"rotation": "270"}}, (5, 25, 45, 55)),
        ({"attributes": {"rotation": 0.0}}, (10, 20, 40, 60)),
        ({"attributes": {"rotation": 90}, "segmentation": {"counts": [1]}}, (10, 20, 40, 60)),
    ],
)
def test_cvat_rotation_applies_to_rectangles(tmp_path, fields, expected):
    parsed = parse_files(tmp_path, {"a.jpg": None, "x.json": build_coco_file(fields)})
    assert get_boxes(parsed) == {"a.jpg": [("string", expected)]}


@pytest.mark.parametrize("degrees", [17, 45, 120, 301.5])
def test_rotated_box_bounds_match_opencv(degrees):
    corners = cv2.boxPoints(((25, 40), (30, 40), degrees))
    expected = [*corners.min(axis=0), *corners.max(axis=0)]
    assert rotate_box((10, 20, 40, 60), degrees) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.0, False), (1.0, True), ("0", False), ("1", True), ("false", False), (None, False)],
)
def test_iscrowd_accepts_any_scalar_type(tmp_path, value, expected):
    parsed = parse_files(tmp_path, {"a.jpg": None, "x.json": build_coco_file({"iscrowd": value})})
    assert parsed.splits["train"][0].crowd.tolist() == [expected]
