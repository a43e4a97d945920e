"""Files written by release 0.4.0, opened through documented interfaces only.

`release-0.4.0.zip` holds:

- `flight/` and `towers.csv`: five synthetic photos and their register.
- `inspection/`: their inspection, with an edited `severities.csv` and every kind of decision.
- `model/`: the bundled model's network and card, and its output in `model-detections.jsonl`.
- `data/` and `interrupted/`: a dataset, and a training stopped after the first of two epochs.

The weights repeat every 61 values, so that they compress and still depend on their key and order.
"""

import csv
import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import insulens

COMMAND = [sys.executable, "-m", "insulens"]
# Finding id: tower, label, severity, comment.
CONFIRMED_FINDINGS = {
    "F-KBP2QHLX": ("T-1", "string_drop", "critical", ""),
    "F-N6DJNZ65": ("T-1", "string_drop", "medium", ""),  # Severity changed.
    "F-GV26CZLX": ("T-1", "string_drop", "critical", 'Überprüft, "disc 4"\nsecond line'),
    "F-52CI6ZF5": ("T-2", "breakage", "high", ""),  # Merged with F-KTUPYVPP.
    "F-RZSTKSVS": ("T-2", "breakage", "high", ""),  # Relabeled from flashover.
    "F-Q27LUMA6": ("T-2", "pollution", "high", ""),  # Relabeled to a class that the model lacks.
    "F-T45WKSVY": ("T-2", "flashover", "low", ""),  # Added by the reviewer.
}
REJECTED_AND_MERGED_IDS = {"F-T4DJLEG7", "F-7Q7QLDU4", "F-KTUPYVPP"}
REOPENED_AND_UNDONE_IDS = {"F-IAORCAA7", "F-5FIKA3AJ"}
TRAINING_SETTINGS = {"size": 64, "batch": 4, "nominal_batch": 8, "drawn": 0, "validations": 1}


@pytest.fixture(autouse=True)
def unpack_release(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("release-0.4.0.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    process = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr


def read_csv(path, key_column):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return {row[key_column]: row for row in csv.DictReader(file)}


def read_photo_records(path):
    records = map(json.loads, Path(path).read_text("utf-8").splitlines())
    return {record["path"]: record for record in records}


def get_box(row):
    return [float(row[column]) for column in ("x1", "y1", "x2", "y2")]


def fetch_report_from_review(directory):
    """Start `insulens review`, which rewrites the outputs before it serves the report."""
    arguments = [*COMMAND, "review", directory, "--port", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            messages = ""
            while not (match := re.search(r"http://(127\.0\.0\.1:\d+)", messages)):
                line = process.stderr.readline()
                assert line, messages
                messages += line
            with closing(HTTPConnection(match[1], timeout=120)) as connection:
                connection.request("GET", "/report.html")
                return connection.getresponse().read().decode()
        finally:
            process.kill()


def assert_decisions_are_intact():
    findings = read_csv("inspection/findings.csv", "id")
    confirmed_findings = {
        finding_id: (row["tower"], row["label"], row["severity"], row["comment"])
        for finding_id, row in findings.items()
        if row["review"] == "confirmed"
    }
    assert confirmed_findings == CONFIRMED_FINDINGS
    assert not REJECTED_AND_MERGED_IDS & findings.keys()
    assert get_box(findings["F-T45WKSVY"]) == [300, 100, 330, 140]
    assert all(name in findings["F-52CI6ZF5"]["evidence"] for name in ("3.jpg", "4.jpg"))
    towers = read_csv("inspection/towers.csv", "tower")
    assert [towers[name]["status"] for name in ("T-1", "T-2")] == ["defect", "defect"]
    assert towers["T-4"]["status"] == "not_photographed"


def assert_detections_match_release(model):
    detector = insulens.Detector.load(model, mode="whole")
    records = read_photo_records("model-detections.jsonl")
    assert len(records) == 5
    for name, record in records.items():
        actual, expected = detector(f"flight/{name}", min_score=0.015), record["detections"]
        assert actual.labels.tolist() == [row["label"] for row in expected]
        np.testing.assert_allclose(actual.scores, [row["score"] for row in expected], atol=1e-4)
        np.testing.assert_allclose(actual.boxes, [row["box"] for row in expected], atol=0.1)


def test_review_rebuilds_outputs_from_stored_inspection():
    expected_findings = read_csv("inspection/findings.csv", "id")
    expected_photos = read_photo_records("inspection/photos.jsonl")
    for name in ("findings.csv", "towers.csv", "photos.jsonl", "report.html"):
        Path("inspection", name).unlink()

    report = fetch_report_from_review("inspection")

    assert_decisions_are_intact()
    assert all(finding_id in report for finding_id in CONFIRMED_FINDINGS)
    findings = read_csv("inspection/findings.csv", "id")
    assert {findings[finding_id]["review"] for finding_id in REOPENED_AND_UNDONE_IDS} == {"open"}
    assert findings.keys() == expected_findings.keys()
    for finding_id, expected in expected_findings.items():
        for column in ("tower", "label", "severity", "review", "path", "score"):
            assert findings[finding_id][column] == expected[column]
        assert get_box(findings[finding_id]) == get_box(expected)
    photos = read_photo_records("inspection/photos.jsonl")
    assert photos.keys() == expected_photos.keys()
    assert [name for name, record in photos.items() if record["reviewed"]] == ["3.jpg"]
    for name, expected in expected_photos.items():
        for key in ("width", "height", "position", "detections", "tower"):
            assert photos[name][key] == expected[key]


def test_inspect_with_bundled_model_keeps_stored_decisions():
    insulens.inspect("flight", "inspection", towers="towers.csv")
    assert_decisions_are_intact()


def test_export_after_model_change_contains_reviewed_boxes():
    # No score of this model reaches its thresholds, so every box comes from a stored decision.
    insulens.inspect("flight", "inspection", towers="towers.csv", model="model")
    assert_decisions_are_intact()

    run_command("review", "inspection", "--export", "exported")

    class_names = yaml.safe_load(Path("exported/data.yaml").read_text("utf-8"))["names"]
    (label_path,) = Path("exported/labels").rglob("3.txt")
    rows = np.loadtxt(label_path)
    labels = [class_names[int(class_id)] for class_id in rows[:, 0]]
    assert sorted(labels) == ["breakage"] * 2 + ["flashover"] + ["insulator"] * 3
    center_boxes = (rows[:, 1:] * [640, 480, 640, 480]).round(1).tolist()
    assert labels[center_boxes.index([315, 120, 30, 40])] == "flashover"
    assert labels[center_boxes.index([500, 50, 200, 60])] == "insulator"


def test_onnx_model_gives_released_detections():
    assert_detections_match_release("model")


def test_exported_safetensors_model_gives_released_detections():
    run_command("export", "model/model.safetensors", "--out", "exported.onnx")
    assert_detections_match_release("exported.onnx")


def test_interrupted_training_resumes_from_checkpoint():
    stored_epoch = read_csv("interrupted/history.csv", "epoch")["1"]
    stored_tensors = list(load_file("interrupted/checkpoint.safetensors").values())

    insulens.train("data", "interrupted", epochs=2, start="bundled", settings=TRAINING_SETTINGS)

    history = read_csv("interrupted/history.csv", "epoch")
    assert list(history) == ["1", "2"]
    assert stored_epoch.items() <= history["1"].items()
    assert np.isfinite(float(history["2"]["class_loss"]))
    # One more step barely changes the weights. They are matched by value, since keys may change.
    kernels = [x for x in load_file("interrupted/model.safetensors").values() if x.ndim == 4]
    assert len(kernels) > 50
    for kernel in kernels:
        distances = [np.linalg.norm(kernel - x) for x in stored_tensors if x.shape == kernel.shape]
        assert min(distances) < 0.2 * np.linalg.norm(kernel)
    detections = insulens.Detector.load("interrupted")("flight/1.jpg")
    assert set(detections.labels) <= {"insulator", "breakage", "flashover", "string_drop"}
