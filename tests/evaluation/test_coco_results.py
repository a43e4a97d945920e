import json
from dataclasses import replace

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from insulens import InsulensError, evaluate
from insulens.data.dataset import Dataset
from insulens.evaluation.coco_results import read_coco_results
from insulens.evaluation.split import Split
from tests.evaluation.factories import CLASSES, build_sample
from tests.evaluation.fakes import write_fake_dataset, write_fake_model

BOX = [10, 20, 40, 60]


@pytest.fixture
def read_rows(tmp_path):
    names = ("a/004.jpg", "a/tower.jpg", "b/tower.jpg", "a/copy.jpg")
    samples = [build_sample([BOX], ["breakage"], path=tmp_path / name) for name in names]
    split = Split(Dataset(tmp_path, CLASSES, {"val": samples}), "val", samples[:3])

    def read_rows(*row_overrides, encoding="utf-8", split=split):
        row = {"image_id": "004", "category_id": 2, "bbox": [10, 20, 30, 40], "score": 0.9}
        path = tmp_path / "results.json"
        path.write_text(json.dumps([row | overrides for overrides in row_overrides]), encoding)
        return [
            (detections.labels.tolist(), detections.boxes.tolist())
            for detections in read_coco_results(path, split)
        ]

    read_rows.split = split
    return read_rows


FIRST = [(["breakage"], [BOX]), ([], []), ([], [])]


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"image_id": 4},
        {"image_id": "004.jpg"},
        {"image_id": "a\\004.jpg"},
        {"image_id": 77, "file_name": "C:\\photos\\004.jpg"},
        {"category_id": 1},
        {"category_id": 9, "category_name": "Breakage"},
        {"category_id": "2", "score": "0.9", "segmentation": []},
    ],
)
def test_photo_and_class_references_are_resolved(read_rows, overrides):
    assert read_rows(overrides) == read_rows(overrides, encoding="utf-8-sig") == FIRST


def test_id_range_determines_first_category_id(read_rows):
    assert read_rows({"category_id": 0}, {"category_id": 2})[0][0] == ["insulator", "flashover"]
    assert read_rows({"category_id": 1}, {"category_id": 3})[0][0] == ["insulator", "flashover"]


def test_results_for_excluded_duplicate_are_ignored(read_rows):
    assert read_rows({"image_id": "copy"}, {}) == FIRST
    assert read_rows() == [([], [])] * 3


def test_relative_path_disambiguates_equal_filenames(read_rows):
    assert read_rows({"image_id": "b/tower.jpg"}) == FIRST[::-1]


def test_coco_dataset_uses_its_image_and_category_ids(read_rows):
    samples = [
        replace(s, image_id=n) for s, n in zip(read_rows.split.samples, (0, 9, 4), strict=True)
    ]
    dataset = Dataset(
        read_rows.split.dataset.root, CLASSES, {"val": samples}, {"val": {7: "breakage"}}
    )
    split = Split(dataset, "val", samples)
    assert read_rows({"image_id": 4, "category_id": 7}, split=split) == FIRST[::-1]
    assert read_rows({"image_id": 0, "category_id": 7}, split=split) == FIRST
    with pytest.raises(InsulensError, match="use 7 for breakage"):
        read_rows({"image_id": 0}, split=split)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"image_id": 1}, "has no photo 1"),
        ({"image_id": "tower"}, "several photos"),
        ({"category_id": 4}, "1 for insulator"),
        ({"category_name": "rust"}, "unknown class 'rust'"),
        ({"bbox": [300, 300, 9, 9]}, "from 0 or from 1"),
        ({"bbox": [10, 20, -30, 40]}, "negative size"),
        ({"bbox": [1, 2, 3]}, "not a COCO results file"),
        ({"score": 90}, "outside 0 to 1"),
        ({"score": "nan"}, "outside 0 to 1"),
        ({"score": float("nan")}, "not a COCO results file"),
    ],
)
def test_invalid_result_is_rejected(read_rows, overrides, cause):
    with pytest.raises(InsulensError, match=cause):
        read_rows(overrides)


def test_pycocotools_reproduces_scores_from_saved_predictions(tmp_path):
    data, output_directory = write_fake_dataset(tmp_path / "data", "coco"), tmp_path / "out"
    actual = evaluate(data, model=write_fake_model(tmp_path / "model.onnx"), out=output_directory)
    ground_truth = COCO(next(data.rglob("*val*.json")))
    oracle = COCOeval(
        ground_truth, ground_truth.loadRes(str(output_directory / "predictions.json")), "bbox"
    )
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert (actual.map50_95, actual.map50) == pytest.approx(oracle.stats[:2], abs=1e-9)
