import json

import numpy as np
import pytest

from insulens.data.io.loader import load_dataset
from tests.data.factories import write_files
from tests.evaluation.fakes import create_photo, run_command, write_fake_model
from tests.inspection.factories import write_video


@pytest.fixture
def detect_arguments(tmp_path):
    files = {f"{day}/a.png": create_photo(day)[1] for day in (1, 2)}
    photos = write_files(
        tmp_path / "photos", files | {"empty.png": np.zeros((64, 64, 3), np.uint8)}
    )
    model = write_fake_model(tmp_path / "model.onnx")
    return "detect", photos, "--model", model, "--labels", tmp_path / "labelled"


@pytest.mark.parametrize("label_format", ["yolo", "coco", "voc", "labelme"])
def test_labels_equal_printed_detections(detect_arguments, tmp_path, label_format):
    result = run_command(*detect_arguments, "--format", label_format)
    records = [json.loads(line) for line in result.stdout.splitlines()]
    dataset = load_dataset(tmp_path / "labelled")
    samples = {sample.path.read_bytes(): sample for sample in dataset.get_split("train")}
    assert dataset.classes == ("flashover", "Breakage", "insulator")
    assert [len(record["detections"]) for record in records] == [2, 2, 0]
    for record in records:
        sample = samples[(tmp_path / "photos" / record["path"]).read_bytes()]
        assert sample.labels.tolist() == [row["label"] for row in record["detections"]]
        expected = np.reshape([row["box"] for row in record["detections"]], (-1, 4))
        np.testing.assert_allclose(sample.boxes, expected, atol=1e-3)
    report = json.loads(run_command("data", "check", tmp_path / "labelled", "--json").stdout)
    assert (report["images"], report["problems"]) == (3, [])
    assert "Model-labelled" in (tmp_path / "labelled/README.md").read_text()


def test_video_frames_share_group_and_unreadable_photo_is_skipped(detect_arguments, tmp_path):
    write_video(tmp_path / "photos/clip.avi", [np.full((240, 320, 3), 99, np.uint8)] * 4)
    (tmp_path / "photos/bad.jpg").write_text("text")
    assert run_command(*detect_arguments).exit_code == 1
    samples = load_dataset(tmp_path / "labelled").get_split("train")
    groups = [sample.group for sample in samples]
    assert (groups.count(""), groups.count("clip.avi") > 1, len(set(groups))) == (3, True, 2)


def test_corrected_labels_stop_rerun_before_inference(detect_arguments, tmp_path):
    assert run_command(*detect_arguments).exit_code == run_command(*detect_arguments).exit_code == 0
    (tmp_path / "labelled/labels/train/a.txt").write_text("")
    result = run_command(*detect_arguments)
    assert (result.exit_code, result.stdout, "has been edited" in result.stderr) == (2, "", True)
