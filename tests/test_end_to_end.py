"""Training on synthetic scenes, export and inspection, through the commands."""

import csv
import json
import subprocess
import sys

import insulens
from insulens.data.scenes import write_scenes


def run_command(*arguments):
    command = [sys.executable, "-m", "insulens", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_model_trained_on_synthetic_scenes_detects_their_defects(tmp_path):
    image_counts = {"train": 96, "val": 16, "test": 16}
    data = write_scenes(
        tmp_path / "data", image_counts, defects=("breakage",), size=(128, 128), style="easy"
    )
    # A small network and few augmentations converge in 150 steps.
    settings = {"backbone": "mobilenetv3_small_050", "neck_widths": [32] * 3, "pretrained": False}
    settings |= {"size": 96, "batch": 8, "nominal_batch": 8, "rate": 6e-3, "validations": 1}
    settings |= {
        f"views.{key}": 0 for key in ("weather", "drawn", "defocus", "camera", "occlusion")
    }
    insulens.train(data, tmp_path / "run", epochs=13, settings=settings)
    model = tmp_path / "exported.onnx"
    run_command("export", tmp_path / "run", "--out", model)

    output = run_command("evaluate", data, "--split", "test", "--model", model, "--json")
    assert json.loads(output)["classes"]["breakage"]["map50"] > 0.7

    report_directory = tmp_path / "report"
    run_command("inspect", data / "images" / "test", "--out", report_directory, "--model", model)
    photo_lines = (report_directory / "photos.jsonl").read_text().splitlines()
    statuses = [json.loads(line)["status"] for line in photo_lines]
    assert statuses.count("defect") >= 12
    finding_lines = (report_directory / "findings.csv").read_text("utf-8-sig").splitlines()
    findings = list(csv.DictReader(finding_lines))
    assert len(findings) >= 12
    assert "breakage" in {finding["label"] for finding in findings}
    assert findings[0]["id"] in (report_directory / "report.html").read_text()
